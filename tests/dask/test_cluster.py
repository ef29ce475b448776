"""A campaign on a real scheduler and two worker processes, on loopback. Run by `tox -e dask`."""

import contextlib
import json
import socket
import subprocess
import sys

import psutil
import pytest
from distributed import Client
from helpers import command, read_json, wait_until

RUN = ("fuzz", "--backend", "planted:reshape_scalar_has_rank_1", "--op", "Reshape,GatherND")
RUN += ("--examples", 2000, "--seed", 1)


@pytest.fixture
def cluster(tmp_path):
    with contextlib.ExitStack() as stack:

        def start(*words):
            options = [
                "--host",
                "127.0.0.1",
                "--no-dashboard",
                "--dashboard-address",
                "127.0.0.1:0",
            ]
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *words, *options], cwd=tmp_path
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        card = tmp_path / "scheduler.json"
        start("scheduler", "--port", "0", "--scheduler-file", card)
        wait_until(lambda: card.exists() and card.read_text().endswith("}"))
        address = json.loads(card.read_text())["address"]
        workers = [start("worker", address, "--nthreads", "1", "--no-nanny") for _ in range(2)]
        with Client(address) as client:
            client.wait_for_workers(2, timeout=120)
        yield address, [psutil.Process(worker.pid) for worker in workers]


def test_a_cluster_that_loses_a_worker_gives_what_a_local_run_does(opdiff, cluster, tmp_path):
    address, (doomed, survivor) = cluster
    out = tmp_path / "on-cluster"
    with subprocess.Popen(command(*RUN, "--dask", address, "--out", out)) as process:
        wait_until(lambda: doomed.children() and survivor.children() and read_json(out)["findings"])
        runtimes = doomed.children(recursive=True) + survivor.children(recursive=True)
        doomed.kill()
        assert read_json(out)["totals"]["cases"] < 4000
        assert process.wait(300) == 1

    def has_ended(runtime):
        with contextlib.suppress(psutil.NoSuchProcess):
            return runtime.status() == psutil.STATUS_ZOMBIE
        return True

    wait_until(lambda: all(map(has_ended, runtimes)) and not survivor.children(), seconds=10)
    opdiff(*RUN, "--out", "local")
    there, here = read_json(out), read_json("local")
    assert there["totals"] == here["totals"]
    assert [f["id"] for f in there["findings"]] == [f["id"] for f in here["findings"]]


def test_a_missing_scheduler_is_named(opdiff):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        ran = opdiff(*RUN, "--dask", address)
    assert ran.status == 2
    assert f"no dask scheduler at {address}" in ran.err


def test_graphs_run_on_a_cluster(opdiff, cluster):
    options = ("fuzz", "--graphs", "--op", "Transpose,MatMul", "--examples", 100, "--seed", 1)
    assert opdiff(*options, "--dask", cluster[0], "--out", "there").status == 0
    assert opdiff(*options, "--jobs", 1, "--out", "here").status == 0
    assert read_json("there")["operators"] == read_json("here")["operators"]
