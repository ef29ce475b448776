"""`opdiff fuzz --resume`: what carries over from the interrupted run."""

from pathlib import Path
from typing import Any

from opdiff.core.errors import OpdiffError
from opdiff.findings.report import Report
from opdiff.settings import Settings, load_settings


def resumed_settings(earlier: Report, options: dict[str, Any]) -> Settings:
    """The earlier run's settings hold unless they are given again."""
    plan, words = earlier.plan, earlier.backend.arguments
    flags = zip(words[::2], words[1::2], strict=True)
    stored: dict[str, Any] = {
        **{flag.removeprefix("--").replace("-", "_"): value for flag, value in flags},
        "option": earlier.backend.options,
        "seed": earlier.seed,
        "op": plan.named or plan.ops,
        "domain": plan.domains,
        "graphs": plan.graphs,
        "invalid": plan.invalid,
        "like": plan.like or None,
        "dim": plan.dims,
        "dtype": plan.dtypes,
        "opset": plan.opsets,
        "without": plan.without,
        "examples": plan.examples,
        "time": plan.seconds,
        "shard": "{}/{}".format(*plan.shard),
        "strict": plan.strict,
        "timeout": plan.timeout,
        "known": plan.known or [],
        "no_known": plan.known is None,
    }
    return load_settings(options, stored)


def resumed_report(earlier: Report, fresh: Report, folder: Path) -> Report:
    """The earlier report under the new budget, if the run is otherwise the same."""
    if earlier.model:
        raise OpdiffError(f"cannot resume {folder}: it is the check of a model")
    if earlier.plan.replayed:
        raise OpdiffError(f"cannot resume {folder}: it is the report of a replay")
    if earlier.shards:
        raise OpdiffError(f"cannot resume {folder}: it is a merged report; resume its shards")
    plan = fresh.plan.model_copy(update={"block": earlier.plan.block, "named": earlier.plan.named})
    if not (earlier.progress or earlier.findings):  # it ended before its first case
        return fresh.model_copy(update={"plan": plan})
    for name, was in _identity(earlier).items():
        if was != (now := _identity(fresh)[name]):
            raise OpdiffError(f"cannot resume {folder}: its {name} was {was}, and is now {now}")
    restarted = {"plan": plan, "finished": False, "missing_shards": [], "not_done": []}
    return earlier.model_copy(update=restarted)


def _identity(report: Report) -> dict[str, object]:
    """What decides which cases a run has, and what their verdicts are."""
    plan = report.plan
    return {
        "seed": report.seed,
        "backend": f"{report.backend} {report.backend.provider}".strip(),
        "list of options": report.backend.options,
        "version of opdiff": report.opdiff,
        "list of operators": plan.ops,
        "--graphs": plan.graphs,
        "--invalid": plan.invalid,
        "--like": plan.like,
        "--dim": plan.dims,
        "list of dtypes": plan.dtypes,
        "list of opsets": plan.opsets,
        "--without": plan.without,
        "shard": "{}/{}".format(*plan.shard),
        "--no-known": plan.known is None,
    }
