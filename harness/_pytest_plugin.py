"""pytest options, and the summary of what was tried. Loaded in every pytest run, so kept light."""

import sys
from collections import Counter
from collections.abc import Callable, Generator

import pytest

DEEP_PROFILE = "opdiff-deep"
PREFIX = "opdiff_"
# Hypothesis calls a test's body many times, so the suite needs another place to conclude.
AFTER_CALL = pytest.StashKey[Callable[[], None]]()
_REMARK = "opdiff"


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("opdiff", "differential tests of an ONNX runtime").addoption
    add(
        "--opdiff-backend", metavar="SPEC", help="onnxruntime[==X], another runtime, or module:Name"
    )
    add("--opdiff-python", metavar="PATH", help="run the backend in this interpreter")
    add("--opdiff-provider", metavar="NAME", help="onnxruntime's execution provider")
    add("--opdiff-provider-library", metavar="PATH", help="load this plugin provider")
    add("--opdiff-option", metavar="KEY=VALUE", action="append", help="a backend's option")
    add("--opdiff-transform", metavar="SPEC", help="test module:function in place of a runtime")
    add("--opdiff-timeout", metavar="T", help="time limit for one case (default 10s)")
    add("--opdiff-known", metavar="DIR", action="append", help="add these known findings")
    add("--opdiff-no-known", action="store_true", default=None, help="ignore all known findings")
    add(
        "--opdiff-strict",
        action="store_true",
        default=None,
        help="also fail on imprecise and disputed findings, and on known ones that are fixed",
    )


@pytest.hookimpl(tryfirst=True)  # before Hypothesis's plugin loads the profile
def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("--hypothesis-profile", None) == DEEP_PROFILE:
        from hypothesis import settings

        # From the default profile, since the one for CI would run the same cases every time.
        settings.register_profile(DEEP_PROFILE, settings.get_profile("default"), max_examples=2000)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    try:
        result = yield
        item.stash.get(AFTER_CALL, lambda: None)()
        return result
    finally:
        # As properties of the test, they also reach JUnit XML and cross from xdist's workers.
        if api := sys.modules.get("opdiff._api"):
            item.user_properties += [(_REMARK, remark) for remark in api.remarks.items()]
            api.remarks.clear()


def pytest_terminal_summary(terminalreporter: "pytest.TerminalReporter") -> None:
    remarks: Counter[str] = Counter()
    for reports in terminalreporter.stats.values():
        for report in reports:
            for name, remark in (
                report.user_properties if getattr(report, "when", "") == "call" else ()
            ):
                if name == _REMARK:
                    remarks[remark[0]] += remark[1]
    if remarks:
        terminalreporter.section("opdiff")
        for line, cases in sorted(remarks.items()):
            terminalreporter.line(f"{line} ({cases} case{'s' * (cases > 1)})" if cases else line)
