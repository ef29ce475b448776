"""What opdiff knows of each operator. A plug-in registers its own through these names."""

from opdiff.operators.op_id import OpId
from opdiff.operators.registry import generator, oracle, traits
from opdiff.operators.schemas import declare
from opdiff.operators.step import Context, Step, presume, require

__all__ = [
    "Context",
    "OpId",
    "Step",
    "declare",
    "generator",
    "oracle",
    "presume",
    "require",
    "traits",
]
