"""Limits of the operators that create tensors."""

LIMITS = [
    # constant_of_shape_base.h dispatches on a list of types, and refuses the others by name.
    (r"Unsupported value attribute datatype", "ConstantOfShape of this type"),
    # tensorprotoutils.cc makes sparse constants dense for numbers only.
    (r"Unsupported sparse tensor data type", "a sparse Constant of strings"),
]
