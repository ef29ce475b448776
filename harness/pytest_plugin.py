"""pytest options, and what opdiff's cases amount to in each test and in the session.

Every pytest run of the environment loads this. So it imports the rest of opdiff only once a test
has, and uses nothing that an old pytest lacks.
"""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Generator
from typing import Any

import pytest

DEEP_PROFILE = "opdiff-deep"
_PREFIX = "opdiff_"
_REMARK, _VERDICT = "opdiff remark", "opdiff verdict"


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("opdiff", "differential tests of an ONNX runtime").addoption
    add("--opdiff-backend", metavar="SPEC", help="onnxruntime[==X], a runtime, or module:Name")
    add("--opdiff-python", metavar="PATH", help="run the backend in this interpreter")
    add("--opdiff-cpu", metavar="NAME", help="run it under qemu, as on sse4, avx2 or arm64")
    add("--opdiff-provider", metavar="NAME", help="onnxruntime's execution provider")
    add("--opdiff-provider-library", metavar="PATH", help="load this plugin provider")
    add("--opdiff-op-library", metavar="PATH", help="load these custom operators")
    add("--opdiff-option", metavar="KEY=VALUE", action="append", help="a backend's option")
    add("--opdiff-transform", metavar="SPEC", help="test module:function in place of a runtime")
    add("--opdiff-plugin", metavar="MODULE", action="append", help="add this module's operators")
    add("--opdiff-op", metavar="NAME", action="append", help="only these operators")
    add("--opdiff-domain", metavar="NAME", action="append", help="only this domain's operators")
    add("--opdiff-invalid", action="store_true", default=None, help="cases with one mistake")
    add("--opdiff-graphs", action="store_true", default=None, help="and graphs of those")
    add("--opdiff-dtype", metavar="NAME", action="append", help="only these types of data")
    add("--opdiff-opset", metavar="N", action="append", help="only models of these opsets")
    add("--opdiff-without", metavar="FEATURE", action="append", help="leave this feature out")
    add("--opdiff-examples", metavar="N", help="cases for each test")
    add("--opdiff-timeout", metavar="T", help="time limit for one case (default 10s)")
    add("--opdiff-known", metavar="DIR", action="append", help="add these known findings")
    add("--opdiff-no-known", action="store_true", default=None, help="ignore all known findings")
    strictly = "also fail on imprecise and disputed findings, and on known ones that are fixed"
    add("--opdiff-strict", action="store_true", default=None, help=strictly)


@pytest.hookimpl(tryfirst=True)  # before Hypothesis's plugin loads the profile
def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("--hypothesis-profile", None) == DEEP_PROFILE:
        from hypothesis import settings

        # From the default profile, since the one for CI would run the same cases every time.
        settings.register_profile(DEEP_PROFILE, settings.get_profile("default"), max_examples=2000)
    config.pluginmanager.register(_Session())


def options_of(config: pytest.Config) -> dict[str, Any]:
    given = vars(config.option).items()
    return {key.removeprefix(_PREFIX): value for key, value in given if key.startswith(_PREFIX)}


def pytest_report_header(config: pytest.Config) -> list[str]:
    if not any(map(_is_our_suite, config.args)):
        return []
    from opdiff.settings import describe_settings

    return [f"opdiff: {describe_settings(options_of(config))}"]


def _is_our_suite(argument: object) -> bool:
    name = str(argument).partition("::")[0]
    homes = (os.path.join(name, "checking.py"), os.path.join(os.path.dirname(name), "checking.py"))
    is_by_path = "diff_tests" in name and any(map(os.path.isfile, homes))
    return is_by_path or name.split(".")[:2] == ["opdiff", "diff_tests"]


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: Any) -> Generator[None, Any, None]:
    """Hypothesis calls a test's body many times, so only here is it known what they came to."""
    report = (yield).get_result()
    if not (records := sys.modules.get("opdiff.pytest_record")) or call.when != "call":
        return
    record = records.take_record()
    # As properties of the test, they also reach JUnit XML and cross from xdist's workers.
    found = [(_REMARK, remark) for remark in record.remarks.items()]
    found += [(_VERDICT, (str(verdict), count)) for verdict, count in record.verdicts.items()]
    item.user_properties.extend(found)
    report.user_properties.extend(found)
    if report.passed and (ending := record.ending()):
        how, why = ending
        report.outcome = "skipped"
        report.longrepr = (str(item.location[0]), 0, why) if how == "skip" else why
        if how == "xfail":
            report.wasxfail = why


class _Session:
    """Gathers the tests' records, in the process that prints the summary."""

    def __init__(self) -> None:
        self._counts: dict[str, Counter[str]] = {_REMARK: Counter(), _VERDICT: Counter()}
        self._failure = ""

    def pytest_runtest_logreport(self, report: Any) -> None:
        for name, value in getattr(report, "user_properties", ()) if report.when == "call" else ():
            if name in (_REMARK, _VERDICT):
                self._counts[name][value[0]] += value[1]

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._counts[_VERDICT] and session.exitstatus == 0:
            from opdiff.pytest_record import session_failure

            self._failure = session_failure(self._counts[_VERDICT])
            session.exitstatus = int(bool(self._failure))

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        remarks = sorted(self._counts[_REMARK].items())
        lines = [f"{line} ({n} case{'s' * (n > 1)})" if n else line for line, n in remarks]
        if lines := lines + [f"FAILED: {self._failure}"] * bool(self._failure):
            terminalreporter.section("opdiff")
            for line in lines:
                terminalreporter.line(line)
