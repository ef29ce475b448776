"""No run takes away what an earlier one found, or what a person wrote."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import floats, node_case, on, read_json, start, wait_until

from opdiff import assert_agrees
from opdiff.core.files import write_atomically

FORMAT_1 = Path(__file__).parents[1] / "formats/1"
FAULTY = ("fuzz", *on("truncates", "Floor", 40), "--dtype", "float32")
OUT = Path("opdiff-report")


def files_with(text):
    return [path for path in Path().rglob("*") if path.is_file() and text in path.read_bytes()]


def test_the_last_report_is_set_aside_whole_and_empty_runs_do_not_push_it_out(opdiff):
    opdiff(*FAULTY)
    before = {name: (OUT / name).read_bytes() for name in read_json(OUT)["files"]}
    for _ in range(7):
        assert opdiff("fuzz", *on("without_neg", "Neg", 2)).status == 2
    (home,) = (OUT / "earlier").iterdir()
    assert {name: (home / name).read_bytes() for name in before} == before
    assert not (OUT / "findings").exists()
    assert opdiff("replay", home, "--backend", "mocks:truncates").status == 1


def test_old_reports_are_cleared_out_but_for_what_people_wrote(opdiff):
    opdiff(*FAULTY)
    (folder,) = (OUT / "findings").iterdir()
    for name in ("issue.md", "notes.txt"):
        (folder / name).write_text("my own words")
    for _ in range(7):
        opdiff("fuzz", *on("right", examples=2))
    assert sorted(path.name for path in files_with(b"my own words")) == ["issue.md", "notes.txt"]
    assert len(list(OUT.glob("earlier/*/report.json"))) == 5
    assert not list(OUT.rglob("model.onnx"))


def test_a_report_of_format_1_is_never_cleared_out(opdiff):
    shutil.copytree(FORMAT_1 / "report", OUT)
    for _ in range(7):
        opdiff("fuzz", *on("right", examples=2))
    names = ["report.json", *read_json(FORMAT_1 / "report")["files"]]
    for name in names:
        assert (OUT / "earlier/1" / name).read_bytes() == (FORMAT_1 / "report" / name).read_bytes()


def test_a_resumed_run_keeps_what_was_edited(opdiff):
    opdiff(*FAULTY)
    (folder,) = (OUT / "findings").iterdir()
    for path in (folder / "issue.md", folder / "repro.py", OUT / "summary.md"):
        path.write_text(f"# my {path.name}")
    assert opdiff("fuzz", "--resume", "--examples", 60, "--jobs", 1).status == 1
    for _ in range(7):
        opdiff("fuzz", *on("right", examples=2))
    assert len(files_with(b"# my ")) == 3


def test_a_second_run_in_one_folder_is_refused(opdiff, tmp_path):
    long = ("fuzz", "--backend", "mocks:says_it_runs", "--op", "Abs", "--time", "10m", "--jobs", 2)
    with start(tmp_path, *long) as process:
        try:
            wait_until(Path("running").exists)
            for arguments in (FAULTY, ("report", FORMAT_1 / "report", "--out", OUT)):
                ran = opdiff(*arguments)
                assert (ran.status, "another run is writing to" in ran.err) == (2, True)
        finally:
            process.kill()
    wait_until(lambda: opdiff(*FAULTY).status == 1)


def test_writers_of_one_file_do_not_get_in_each_other_s_way(tmp_path):
    contents = [bytes([number]) * 100_000 for number in range(200)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda content: write_atomically(tmp_path / "file", content), contents))
    assert [path.read_bytes() in contents for path in tmp_path.iterdir()] == [True]


def test_a_finding_under_pytest_is_not_written_over_an_edited_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for edit in (False, True, False):
        with pytest.raises(AssertionError):
            assert_agrees(node_case("y = Floor(a)", 13, floats([-0.5])), "mocks:truncates")
        if edit:
            next(Path(".opdiff").rglob("issue.md")).write_text("my own words")
    assert (len(files_with(b"my own words")), len(list(Path(".opdiff/findings").iterdir()))) == (
        1,
        2,
    )


def test_accept_keeps_the_comments_of_the_file_that_it_adds_to(opdiff):
    opdiff("fuzz", *on("abs_zeros_in_two_types", "Abs", 200), "--dtype", "float32,float16,int8")
    (folder,) = (OUT / "findings").iterdir()
    assert opdiff("accept", folder, "--why", "Not zero.").status == 0
    (path,) = Path("opdiff-known").iterdir()
    head, first, _ = path.read_text().split("[[variants]]")
    edited = f"# top\n{head}# above\n[[variants]] # beside{first}# end\n"
    path.write_text(edited.replace('"Not zero."', '"Not zero." # why'))
    path.chmod(0o640)
    assert opdiff("accept", folder, "--why", "More.", "--link", "https://example.com").status == 0
    text = path.read_text()
    assert [
        word for word in ("top", "above", "beside", "end", "why") if f"# {word}" not in text
    ] == []
    assert (text.count("[[variants]]"), path.stat().st_mode & 0o777) == (2, 0o640)
    options = ("--known", path, "--backend", "mocks:abs_zeros_in_two_types")
    assert opdiff("replay", OUT, *options).status == 0
