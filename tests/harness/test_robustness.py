"""Nothing is lost, and nothing is left running, however a runtime or a run ends."""

import errno
import os
import signal
import time
from concurrent.futures import Future
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import is_running, node_case, read_json, start, typed, wait_until

from opdiff.backends.client import Worker
from opdiff.backends.spec import BackendSpec
from opdiff.backends.worker.adapter import OFF
from opdiff.backends.worker.values import decode, encode
from opdiff.campaign import job
from opdiff.campaign.campaign import Campaign
from opdiff.campaign.unit import UnitResult
from opdiff.core.dtypes import DTYPES
from opdiff.core.expectation import Satisfies
from opdiff.judge.compare import compare
from opdiff.reports.store import read_report
from opdiff.triage.known import KnownState

RESHAPE = ("--op", "Reshape", "--seed", 1, "--jobs", 1)
FAULTY = ("fuzz", "--backend", "planted:reshape_scalar_has_rank_1", "--op", "Reshape", "--seed", 1)


def verdicts():
    return [(f["verdict"], f["status"]) for f in read_json("opdiff-report")["findings"]]


def has_finding(folder):
    return (folder / "report.json").exists() and read_json(folder)["findings"]


@pytest.mark.slow
@pytest.mark.parametrize(("number", "jobs"), [(signal.SIGINT, 2), (signal.SIGTERM, 1)])
def test_a_signal_leaves_a_complete_report(tmp_path, number, jobs):
    out = tmp_path / "opdiff-report"
    with start(tmp_path, *FAULTY, "--time", "10m", "--jobs", jobs) as process:
        wait_until(lambda: has_finding(out))
        os.killpg(process.pid, number)
        assert (process.wait(60), process.stderr.read()) == (1, b"")
    report = read_json(out)
    assert not report["finished"]
    assert [finding["verdict"] for finding in report["findings"]] == ["wrong-shape"]
    assert all((out / name).is_file() for name in report["files"])
    assert report["findings"][0]["id"] in (out / "index.html").read_text()


@pytest.mark.slow
def test_a_killed_run_resumes_to_what_a_whole_one_gives(opdiff, tmp_path):
    with start(tmp_path, *FAULTY, "--examples", 1500, "--jobs", 2) as process:
        wait_until(lambda: has_finding(tmp_path / "opdiff-report"))
        process.kill()
    assert read_json("opdiff-report")["totals"]["cases"] < 1500
    assert "its seed was 1, and is now 2" in opdiff("fuzz", "--resume", "--seed", 2).err
    assert (
        opdiff("fuzz", "--resume").status
        == opdiff(*FAULTY, "--examples", 1500, "--out", "whole").status
        == 1
    )
    resumed, whole = read_json("opdiff-report"), read_json("whole")
    assert resumed["finished"]
    assert resumed["operators"]["Reshape"]["grid"] == whole["operators"]["Reshape"]["grid"]
    assert [f["id"] for f in resumed["findings"]] == [f["id"] for f in whole["findings"]]


@pytest.mark.slow
@pytest.mark.parametrize("jobs", [1, 2])
def test_no_worker_outlives_a_killed_run(tmp_path, jobs):
    log = tmp_path / "stuck.pids"
    with start(tmp_path, "fuzz", "--backend", "unruly:stuck", "--jobs", jobs) as process:
        wait_until(lambda: log.exists() and log.read_text())
        process.kill()
    wait_until(lambda: not any(map(is_running, log.read_text().split())))
    assert log.read_text().split()


@pytest.mark.slow
def test_a_runtime_that_eats_memory_is_stopped(opdiff):
    ran = opdiff(
        "fuzz", "--backend", "unruly:hungry", "--memory", "200M", "--examples", 12, *RESHAPE
    )
    assert verdicts() == [("crash", "new")]
    assert "over the memory limit: 200 MiB" in ran.out


def test_a_crash_that_needs_earlier_runs_is_flaky_and_is_replayed_with_them(opdiff):
    options = ("--dtype", "float32", "--examples", 200, *RESHAPE)
    assert opdiff("fuzz", "--backend", "unruly:crashes_when_worn", *options).status == 1
    assert verdicts() == [("crash", "flaky")]
    (folder,) = Path("opdiff-report/findings").iterdir()
    assert opdiff("replay", folder, "--backend", "unruly:crashes_when_worn").status == 1
    assert opdiff("accept", folder).status == 0
    assert opdiff("replay", folder, "--backend", "unruly:crashes_when_worn").status == 0


def test_an_earlier_output_overwritten_is_a_finding(opdiff):
    ran = opdiff("fuzz", "--backend", "unruly:reuses_its_output", "--examples", 100, *RESHAPE)
    assert "earlier output overwritten" in ran.out
    assert [f["trigger"] for f in read_json("opdiff-report")["findings"]] == [["second run"]]


@pytest.mark.slow
def test_a_hang_does_not_outlast_the_run_s_time(opdiff, monkeypatch):
    monkeypatch.setattr(job, "GRACE_SECONDS", 10)  # room for a busy machine
    monkeypatch.setattr("opdiff.campaign.campaign._OVERDUE_SECONDS", 11)
    ran = opdiff("fuzz", "--backend", "unruly:stuck", "--time", 5, "--timeout", "1h", *RESHAPE)
    assert verdicts() == [("hang", "new")]
    assert "no answer in" in ran.out
    assert "3600" not in ran.out


@pytest.mark.slow
def test_slow_is_not_hung(opdiff):
    options = ("--dtype", "float32", "--examples", 25, "--timeout", 1, *RESHAPE)
    assert opdiff("fuzz", "--backend", "unruly:slow_when_large", *options).status == 0
    reasons = read_json("opdiff-report")["operators"]["Reshape"]["reasons"]
    assert "too large for this backend to finish in time" in reasons["unsupported"]


def test_what_a_runtime_prints_stays_out_of_the_way(opdiff):
    ran = opdiff("fuzz", "--backend", "unruly:chatty", "--examples", 30, *RESHAPE)
    assert ran.status == 0
    assert "noise" not in ran.out + ran.err


def test_a_backend_that_starts_threads_on_import_is_not_forked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("threaded.py").write_text(
        "from concurrent.futures import ThreadPoolExecutor\n"
        "from plain_runtime import Runtime, compute\n"
        "pool = ThreadPoolExecutor(1)\n"
        "pool.submit(int).result()\n"
        "backend = Runtime(lambda call: pool.submit(compute, call).result())\n"
    )
    case = node_case("y = Reshape(a, b)", 14, np.ones(2, np.float32), np.array([2]))
    with Worker(BackendSpec("threaded:backend")) as worker:
        assert worker.run(case, OFF, timeout=30).status == "ran"


def test_out_never_loses_a_file_that_opdiff_did_not_write(opdiff):
    opdiff(*FAULTY, "--examples", 100, "--jobs", 1)
    (folder,) = Path("opdiff-report/findings").iterdir()
    mine = [Path("opdiff-report/notes.txt"), folder / "notes.txt"]
    for path in mine:
        path.write_text("mine")
    opdiff("fuzz", "--examples", 5, *RESHAPE)
    assert [path.read_text() for path in mine] == ["mine", "mine"]
    assert list(folder.iterdir()) == [mine[1]]

    for name in ("index.html", "report.json"):
        Path(name).write_text("mine")
        ran = opdiff("fuzz", "--out", ".")
        assert (ran.status, Path(name).read_text()) == (2, "mine")
        assert f"will not overwrite {name}" in ran.err


def test_a_full_disk_gets_a_clear_error_and_leaves_the_last_report_whole(opdiff, monkeypatch):
    write = Path.write_bytes

    def fills_up(path, content):
        if "findings" in path.parts:
            write(path, content[:1])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(path, content)

    monkeypatch.setattr(Path, "write_bytes", fills_up)
    ran = opdiff(*FAULTY, "--examples", 100, "--jobs", 1)
    assert (ran.status, ran.err.count("\n")) == (2, 1)
    assert "No space left on device" in ran.err
    assert verdicts() == []
    assert not list(Path().rglob("*partial"))


def test_every_kind_of_value_crosses_to_the_worker_and_is_compared():
    tensors = [
        np.array([["1"]] if name == "string" else [[1]]).astype(dtype)
        for name, dtype in DTYPES.items()
    ]
    for value in (*tensors, tensors[:2], {3: tensors[0]}, None):
        assert compare(value, decode(encode(value))).verdict == "agree"
    assert compare([tensors[0]], [tensors[0] + 1]).verdict == "wrong-value"
    assert compare([tensors[0]], []).verdict == "wrong-shape"
    assert compare(None, tensors[0]).verdict == "wrong-type"


def test_a_predicate_sees_all_outputs():
    one, two = np.array([1]), np.array([2])
    rising = Satisfies("rising", lambda got: got[0] < got[1], one)
    assert [compare(rising, one, got).verdict for got in ({0: one, 1: two}, {0: two, 1: one})] == [
        "agree",
        "wrong-value",
    ]


@pytest.mark.parametrize("cut_short_first", [True, False])
def test_a_half_shrunk_copy_of_another_job_s_finding_is_left_for_a_resumed_run(
    opdiff, cut_short_first
):
    opdiff(*FAULTY, "--examples", 200, "--jobs", 1)
    report = read_report(Path("opdiff-report"))
    ((whole,),) = (finding.variants for finding in report.findings)
    half = whole.model_copy(update={"trigger": typed("dtype=int4", "rank>=3")})
    results = [UnitResult(1, new=[whole]), UnitResult(1, new=[half], is_cut_short=True)]
    report.findings, report.progress = [], {}
    campaign = Campaign(report, KnownState(), [], time.monotonic(), {})

    def submit(unit):
        campaign.interrupted = True
        (future := Future()).set_result(results.pop(-cut_short_first))
        return future

    list(campaign.run(SimpleNamespace(slots=2, submit=submit, interrupt=lambda: None)))
    assert [finding.variants for finding in campaign.snapshot().findings] == [[whole]]
    assert sorted(place for _, place in report.progress["Reshape"].unfinished) == [0, 1]
