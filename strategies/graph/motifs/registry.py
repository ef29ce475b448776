"""Where motifs are registered, and the words that they share."""

from collections.abc import Callable, Container
from dataclasses import dataclass

from opdiff.strategies.graph.sketch import Sketch

Draw = Callable[[Sketch], object]

# The odds of each type of data.
SINGLE = {"float32": 92, "float16": 8}
FLOATS = {"float32": 70, "float64": 14, "float16": 15, "bfloat16": 1}
NUMBERS = FLOATS | {"float32": 52, "float64": 18, "int32": 8, "int64": 7, "int8": 2, "uint8": 2}
MOVED = NUMBERS | {"bool": 3, "string": 4, "int16": 1}

ACTIVATIONS = "Relu Clip Sigmoid Tanh LeakyRelu HardSigmoid HardSwish Elu Selu Softplus Softsign"
MOVES = "Reshape Transpose Slice Gather Squeeze Unsqueeze Flatten Expand Concat Split Tile Pad"
REDUCTIONS = "ReduceMean ReduceSum ReduceMax ReduceMin ReduceProd ReduceL2 ArgMax"
# What real models are mostly made of.
COMMON = (
    f"{ACTIVATIONS} {MOVES} {REDUCTIONS} Add Sub Mul Div Pow Max Min Sum Where Neg Abs Sqrt Exp "
    "Erf Cast Identity Dropout MatMul Gemm Conv MaxPool AveragePool GlobalAveragePool Softmax "
    "BatchNormalization LayerNormalization Resize Greater PRelu"
).split()
ANY = "any operator"


@dataclass(frozen=True, eq=False)
class Motif:
    draw: Draw
    ops: tuple[str, ...]
    maybe: frozenset[str]
    takes_any: bool
    dtypes: dict[str, int]
    nodes: int
    weight: float
    enclosed: int
    opsets: Container[int]

    def odds(self, wanted: frozenset[str]) -> float:
        """Far higher for a motif that is made of the operators that the user asked for."""
        if not wanted:
            return self.weight
        covered: float = len(wanted & (self.maybe | set(self.ops)))
        covered += 0.85 * (self.takes_any and covered < len(wanted))
        needed = len(wanted.intersection(self.ops))
        own = (needed + 0.3) / (len(self.ops) + 0.3)
        # One that is about these operators comes before one that would take many others too.
        fit = (covered / len(wanted)) ** 7 * own**3 * (1 + 2 * needed / len(wanted))
        return float(self.weight**0.5 * (2e-5 + fit))


MOTIFS: list[Motif] = []


def motif(
    ops: str,
    maybe: str = "",
    *,
    dtypes: dict[str, int] = FLOATS,
    nodes: int = 0,
    weight: float = 1,
    enclosed: int = 25,
    opsets: Container[int] = (),
) -> Callable[[Draw], Draw]:
    """Registers a pattern that optimizers rewrite, which always has `ops` and `maybe` others.

    Its near misses are spread over about `nodes` nodes, by default one more than it has `ops`.
    Some rewrites keep away from a graph's inputs and outputs, so `enclosed` percent of the time it
    has a node before it and one after. A graph that begins with it is mostly of one of `opsets`.
    """

    def register(draw: Draw) -> Draw:
        always, others = tuple(ops.split()), frozenset(maybe.split())
        size = nodes or len(always) + bool(maybe)
        facts = always, others, ANY in maybe, dtypes, size, weight, enclosed, opsets
        MOTIFS.append(Motif(draw, *facts))
        return draw

    return register
