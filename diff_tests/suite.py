"""What a pytest session was asked to test, and what it has learnt of the backend."""

from functools import cached_property

import pytest

from opdiff import api
from opdiff.campaign.probing import Probed, Prober
from opdiff.campaign.session import Session
from opdiff.core.errors import OpdiffError
from opdiff.findings.support import Support, load_support
from opdiff.operators.registry import parse_operator
from opdiff.pytest_plugin import options_of
from opdiff.settings import load_settings
from opdiff.strategies.constraints import Constraints
from opdiff.strategies.graph.scope import GraphScope
from opdiff.strategies.scope import Scope, scopes

_THEMES = {
    "any": "",
    "images": "Conv",
    "products": "MatMul Gemm",
    "tokens": "ReduceMean Pow Sqrt",
    "quantized": "QuantizeLinear DequantizeLinear",
    "layouts": "Transpose",
}


class Suite:
    """Raises OpdiffError for a bad setting. The backend is started only when a test needs it."""

    def __init__(self, config: pytest.Config) -> None:
        self.settings = given = load_settings(options_of(config))
        known = None if given.no_known else tuple(given.known)
        self.chosen = api.SessionSettings(
            given.backend_spec, given.timeout, known, given.strict, given.invalid
        )
        self._filters = given.dtype, given.opset, Constraints.of(given.without)
        found = scopes(given.operators, *self._filters, mistaken=given.invalid)
        self.scopes = {str(scope.op): scope for scope in found}
        if lacking := sorted({*map(parse_operator, given.op)} - self.scopes.keys()):
            raise OpdiffError(
                f"nothing to test: dtype, opset or without leaves no case of {lacking[0]}"
            )
        self.has_begun = False

    @cached_property
    def themes(self) -> dict[str, list[str]]:
        """The operators of each test of graphs. With operators named, graphs are asked for too."""
        if self.settings.invalid:
            return {}
        if self.settings.operators:
            return {"named": list(self.scopes)} if self.settings.graphs else {}
        wanted = {
            name: [op for op in ops.split() if op in self.scopes] for name, ops in _THEMES.items()
        }
        return {name: ops for name, ops in wanted.items() if ops or not _THEMES[name]}

    @property
    def session(self) -> Session:
        return api.session_for(self.chosen)

    @cached_property
    def probed(self) -> Probed:
        first = next(iter(self.scopes.values()))
        plan = self.settings.plan(
            ops=sorted(self.scopes),
            dtypes=sorted(first.dtypes),
            opsets=sorted(first.opsets),
            without=sorted(first.constraints.without),
        )
        return Prober(self.session, plan).run()

    @cached_property
    def support(self) -> Support:
        return load_support(self.chosen.known or (), self.session.runner.worker.record())

    def scope(self, op: str) -> Scope:
        return self.scopes[op].without(self.probed.broken)

    def graph_scope(self, theme: str) -> GraphScope:
        return GraphScope.of(self.themes[theme], *self._filters).without(self.probed.broken)


def suite_of(config: pytest.Config) -> Suite:
    if _SUITE not in config.stash:
        config.stash[_SUITE] = Suite(config)
    return config.stash[_SUITE]


_SUITE = pytest.StashKey[Suite]()
