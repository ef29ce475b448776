"""The files that people write and keep: known findings and settings."""

import codecs
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import read_json

from opdiff import OpdiffError
from opdiff.core.backend_record import BackendRecord
from opdiff.core.dtypes import DTYPES
from opdiff.findings.known_file import StoredTensor, read_known
from opdiff.settings import load_settings
from opdiff.strategies.values import specials
from opdiff.triage.known import load_known

OPTIONS = (
    "--backend",
    "mine:backend",
    "--op",
    "ScatterND",
    "--examples",
    250,
    "--seed",
    1,
    "--jobs",
    1,
)
SHIPPED = next(path for path in load_known() if path.stem == "averagepool-ceil-mode-in-if-refused")


def my_runtime_has(faults):
    Path("mine.py").write_text(f"from planted import {faults} as backend\n__version__ = '2.0'\n")
    shutil.rmtree("__pycache__", ignore_errors=True)


def test_a_finding_is_accepted_then_known_then_fixed(opdiff):
    my_runtime_has("scatter_min_as_max")
    assert opdiff("fuzz", *OPTIONS).status == 1
    (folder,) = Path("opdiff-report/findings").iterdir()
    why = "It says \"min\", not 'max' ''' \\ é\nOn two lines."
    assert opdiff("accept", folder, "--why", why, "--known", "our bugs").status == 0
    (path,) = Path("our bugs").iterdir()
    assert read_known(path).why == why
    assert opdiff("accept", folder, "--why", "And more.", "--known", "our bugs").status == 0
    assert read_known(path).why == why + "\nAnd more."

    known = ("fuzz", *OPTIONS, "--known", "our bugs")
    assert opdiff(*known).status == 0
    (finding,) = read_json("opdiff-report")["findings"]
    assert (finding["id"], finding["status"]) == (folder.name, "known")
    assert finding["cases"] > 3
    assert opdiff(*known, "--no-known").status == 1

    my_runtime_has("scatter_min_as_max__scatter_negative_index_off_by_one")
    assert opdiff(*known).status == 1
    (new,) = (f for f in read_json("opdiff-report")["findings"] if f["status"] == "new")
    assert "negative index" in new["trigger"]

    my_runtime_has("sound")
    ran = opdiff(*known)
    assert (ran.status, opdiff(*known, "--strict").status) == (0, 1)
    assert f"fixed: ScatterND: {folder.name} no longer reproduces" in ran.out


def test_a_known_finding_belongs_to_its_backend_provider_and_releases():
    known = read_known(SHIPPED).model_copy(update={"releases": [">=1.20,<1.22", "==1.28.0"]})
    cpu = "CPUExecutionProvider"
    releases = ["1.19.0", "1.21.1", "1.24.4", "1.28.0"]
    applies = [
        known.applies_to(BackendRecord(name="onnxruntime", version=v, provider=cpu))
        for v in releases
    ]
    assert applies == [False, True, False, True]
    assert not known.applies_to(
        BackendRecord(name="onnxruntime", version="1.28.0", provider="CUDAExecutionProvider")
    )
    assert not known.applies_to(BackendRecord(name="mine:backend", version="1.28.0", provider=cpu))


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
def test_edge_values_are_stored_exactly(dtype):
    edges = list(specials(dtype).values())
    array = np.array(edges).astype(dtype) if "float" in dtype.name else np.array(edges, dtype)
    back = StoredTensor.of(array).array()
    assert (back.dtype, repr(back.tolist())) == (dtype, repr(array.tolist()))


SAVED_AS = {
    "byte-order mark": lambda text: codecs.BOM_UTF8 + text.encode(),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "pasted": lambda text: text.replace("output shape", "output\xa0shape").encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_files_are_read_however_they_were_saved(save, tmp_path, monkeypatch):
    (tmp_path / "known.toml").write_bytes(
        save(SHIPPED.read_text().replace('op = "AveragePool', 'op = "averagepool'))
    )
    assert read_known(tmp_path / "known.toml") == read_known(SHIPPED)

    text = (
        '[tool.opdiff]\nop = "Reshape, GatherND"\ntime = "1h30m"\nno-known = true\nout = "mé out"\n'
    )
    (tmp_path / "pyproject.toml").write_bytes(save(text))
    (tmp_path / "below").mkdir()
    monkeypatch.chdir(tmp_path / "below")
    settings = load_settings({})
    assert (settings.op, settings.time, settings.no_known) == (["Reshape", "GatherND"], 5400, True)
    assert settings.out == tmp_path / "mé out"
    overridden = load_settings({"op": ["ScatterND"], "examples": "5"})
    assert (overridden.op, overridden.time, overridden.examples) == (["ScatterND"], None, 5)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("exmaples = 3", "unknown key 'exmaples'; did you mean examples?"),
        ('jobs = "many"', "jobs"),
        ("jobs = ", "not valid TOML"),
    ],
)
def test_a_bad_setting_is_named(opdiff, line, words):
    Path("pyproject.toml").write_text(f"[tool.opdiff]\n{line}\n")
    ran = opdiff("fuzz")
    assert ran.status == 2
    assert "pyproject.toml" in ran.err
    assert words in ran.err


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("format = 2", "format = 3", "is in format 3, and this opdiff reads up to 2"),
        ("why =", "wyh =", "unknown key 'wyh'; did you mean why?"),
        ("verdict =", "verdikt =", "unknown key 'variants.0.verdikt'"),
        ("    {subject", "#    {subject", "it would cover the whole operator"),
        ('relation = "kind"', 'relation = "sort"', "variants.0.trigger.1.relation"),
        ("ir_version", "ir_version }", "the reproducer cannot be read"),
        ('">=', '"after ', "is not a range"),
    ],
)
def test_a_bad_known_finding_is_named(tmp_path, old, new, words):
    (tmp_path / "bad.toml").write_text(SHIPPED.read_text().replace(old, new))
    with pytest.raises(OpdiffError, match=r"bad\.toml") as error:
        load_known([tmp_path])
    assert words in str(error.value)


def test_a_misspelt_trait_is_named(opdiff):
    Path("bad.toml").write_text(SHIPPED.read_text().replace('value = "If"', 'value = "if"'))
    assert (
        "does not have the trait {'subject': 'inside', 'relation': 'kind', 'value': 'if'}"
        in opdiff("fuzz", "--op", "AveragePool", "--known", "bad.toml").err
    )
