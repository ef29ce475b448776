"""onnxruntime's optimizers, by the names that `disabled_optimizers` takes."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterable
from typing import Callable

LEVEL_NAMES = {
    "off": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
WORKAROUNDS = {
    level: f"options.graph_optimization_level = GraphOptimizationLevel.{name}"
    for level, name in LEVEL_NAMES.items()
} | {"without": "InferenceSession(..., disabled_optimizers={names})"}
# The log does not name the rules inside a rule-based pass, and before 1.17 names no pass at all.
_NAMED_RULES = """
    Pad_Fusion ConvAddFusion ConvMulFusion ConvBNFusion MatMul_BatchNormalization_Fusion
    GemmSumFusion GemmTransposeFusion DivMulFusion FuseReluClip NotWhereFusion LabelEncoderFusion
"""
_QUANTIZER_RULES = "ClipQuantRewrite ReluQuantRewrite"
_GENERAL_RULES = """
    NoopElimination ExpandElimination EliminateSlice EliminateDropout PreShapeNodeElimination
    CastElimination UnsqueezeElimination EliminateIdentity
"""
_RULES = {
    "Level1_RuleBasedTransformer": _NAMED_RULES + _GENERAL_RULES,
    "Level2_RuleBasedTransformer": _QUANTIZER_RULES,
}
_NAMED = f"""
    {_NAMED_RULES} {_QUANTIZER_RULES} DoubleQDQPairsRemover WeightBiasQuantization WhereDummyDq
    MatMulAddFusion ReshapeFusion GemmActivationFusion ConvActivationFusion ConvAddActivationFusion
    MatMulIntegerToFloatFusion DynamicQuantizeMatMulFusion MatmulTransposeFusion MatMulScaleFusion
    AttentionFusion EmbedLayerNormFusion SkipLayerNormFusion BiasGeluFusion BiasSoftmaxFusion
    BiasDropoutFusion GeluFusion FastGeluFusion QuickGeluFusion LayerNormFusion
    SimplifiedLayerNormFusion GatherToSplitFusion GatherToSliceFusion NchwcTransformer
    NhwcTransformer
"""
# These mostly clear the way for others, so they are blamed last.
_GENERAL = f"""
    QDQS8ToU8Transformer QDQSelectorActionTransformer QDQPropagationTransformer
    QDQFinalCleanupTransformer TransposeOptimizer_CPUExecutionProvider TransposeOptimizer
    {_GENERAL_RULES} CommonSubexpressionElimination ConstantSharing ConstantFolding
    Level2_RuleBasedTransformer Level1_RuleBasedTransformer
"""
_LOGGED = r"GraphTransformer (\w+) modified: (\d)"


def logged_by(start_logging_session: Callable[[], object]) -> dict[str, bool]:
    """Each pass that ran, and whether it changed the graph."""
    with tempfile.TemporaryFile() as log:
        stderr = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            start_logging_session()
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
        log.seek(0)
        lines = re.findall(_LOGGED, log.read().decode(errors="ignore"))
    fired = {name for name, did in lines if did == "1"}
    return {name: name in fired for name, _ in lines}


def with_rules(logged: dict[str, bool]) -> dict[str, bool | None]:
    """A rule-based pass gives way to its rules. None for one that may have fired."""
    fired: dict[str, bool | None] = {n: did for n, did in logged.items() if n not in _RULES}
    for name in logged.keys() & _RULES.keys():
        fired.update(dict.fromkeys(_RULES[name].split(), None if logged[name] else False))
    return fired


def with_families(logged: Iterable[str]) -> list[tuple[str, str]]:
    """In the order to blame them in. A session's log adds those of releases that we do not know."""
    named, general = _NAMED.split(), _GENERAL.split()
    special = dict.fromkeys([*named, *(name for name in logged if name not in general)])
    return [(name, family_of(name)) for name in (*special, *general)]


def family_of(name: str) -> str:
    """Some optimizers run a second time, under a longer name."""
    return re.sub(r"(L[12]|_\w+ExecutionProvider)$", "", name)
