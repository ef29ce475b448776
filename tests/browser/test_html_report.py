"""index.html in a real Chromium. Run by `tox -e browser`; screenshots go to pytest's tmp_path."""

import shutil

import numpy as np
import pytest
from helpers import command, read_json, run
from playwright.sync_api import expect, sync_playwright

from opdiff.reports.store import ReportFolder, read_report
from opdiff.triage.evidence import cells_of

FAULTS = "pool_swaps_pads__gather_drops_slice_tail__gather_crashes_without_indices"
QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    for out, options in {
        "planted": ["--backend", f"planted:{FAULTS}", "--op", "AveragePool,GatherND"],
        "hostile": ["--backend", "unruly:hostile", "--op", "Reshape", "--dtype", "string,float"],
        "graphs": ["--graphs", "--op", "Transpose,MatMul", "--no-known", "--dtype", "float32"],
        "known": ["--op", "AveragePool", "--dtype", "float32,float64"],
    }.items():
        ran = run(
            command("fuzz", "--examples", 200, "--seed", 1, "--jobs", 1, "--out", out, *options),
            folder,
        )
        # onnxruntime has no AveragePool in float64, which the grid is to show.
        assert ran.returncode == (2 if out == "known" else 1), ran.stderr
    return folder


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        path = shutil.which("chromium") or shutil.which("google-chrome")
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def show(browser, reports, tmp_path):
    """Opens a copy of the page alone and offline, and checks that it needs nothing else."""
    context, trouble = browser.new_context(offline=True), []
    page = context.new_page()
    page.on("pageerror", trouble.append)
    page.on("console", lambda message: trouble.append(message.text))
    page.on(
        "request", lambda request: request.is_navigation_request() or trouble.append(request.url)
    )

    def open_page(name):
        page.goto(shutil.copy(reports / name / "index.html", tmp_path / "page.html").as_uri())
        return page

    yield open_page
    page.screenshot(path=tmp_path / "screenshot.png", full_page=True)
    context.close()
    assert trouble == []


def opened(finding):
    finding.locator(".row").click()
    return finding.locator(".detail")


def test_findings_come_in_the_order_that_they_matter_in_with_their_differing_cells(show, reports):
    page = show("planted")
    findings = read_json(reports / "planted")["findings"]
    assert page.locator(".finding").evaluate_all("all => all.map(f => f.id)") == [
        f["id"] for f in findings
    ]
    assert (findings[0]["impact"], findings[-1]["impact"]) == ("ordinary", "edge")
    tail = opened(page.locator(".finding", has_text="slice size>32"))
    tables = tail.locator("> .beside .cells")
    assert [table.locator("mark").all_inner_texts() for table in tables.all()] == [["33"], ["1"]]
    expected, got = (table.bounding_box() for table in tables.all())
    assert expected["y"] == got["y"]
    expect(tail.locator("> .note").first).to_contain_text("error 32, where rounding allows none")
    expect(tail.locator("> .replay code")).to_contain_text("opdiff replay planted/findings/")
    expect(page.locator(".plot circle")).to_have_count(len(findings))


def test_a_large_output_gets_a_heat_map(show, reports):
    report, expected = read_report(reports / "planted"), np.arange(4096.0).reshape(64, 64)
    got = np.where(expected >= 3072, 0, expected)
    finding = next(f for f in report.findings if f.variants[0].evidence.cells)
    finding.variants[0].evidence.cells = cells_of(expected, got, expected != got)
    with ReportFolder(reports / "large") as folder:
        folder.write(report)
    page = show("large")
    expect(page.locator(".heat i")).to_have_count(512)
    expect(page.locator(".heat .hot")).to_have_count(128)


def test_three_hundred_findings_are_one_table_that_sorts_and_filters(show, reports):
    report = read_report(reports / "planted")
    samples, report.findings = report.findings, []
    for number in range(300):
        finding = samples[number % len(samples)].model_copy(deep=True)
        finding.id, finding.path = f"f{number}", f"findings/f{number}"
        finding.ops, finding.cases = [f"Op{number % 30}", "Shared"], number * 7 % 300 + 990
        report.findings.append(finding)
    with ReportFolder(reports / "many") as folder:
        folder.write(report)
    page = show("many")
    rows = page.locator("#causes .row:visible")

    def column(place):
        return rows.locator(f"td:nth-child({place})").all_inner_texts()

    expect(rows).to_have_count(300)
    expect(page.locator(".detail:visible")).to_have_count(0)
    expect(rows.nth(4)).to_be_in_viewport()
    counts = [f"{count:,}" for count in range(990, 1290)]
    for order in (counts, counts[::-1]):
        page.get_by_role("button", name="Cases").click()
        assert column(6) == order
    page.get_by_role("button", name="Operators").click()
    assert column(3)[::10] == [f"Op{number}, Shared" for number in range(30)]
    page.get_by_role("button", name="Impact").click()
    assert column(1) == sorted(column(1), reverse=True)
    page.select_option("[name=impact]", "edge")
    expect(rows).to_have_count(sum(finding.impact == "edge" for finding in report.findings))
    page.select_option("[name=impact]", "")
    page.select_option("[name=op]", "Op7")
    expect(rows).to_have_count(10)
    page.locator("#f7 .opener").press("Enter")
    expect(page.locator(".detail:visible")).to_contain_text("many/findings/f7 --backend")
    page.evaluate("location.hash = 'f37'")
    expect(page.locator(".detail:visible")).to_have_count(2)


def test_filters(show):
    page = show("planted")
    visible = page.locator(".finding:visible")
    page.select_option("[name=verdict]", "crash")
    assert set(visible.evaluate_all("all => all.map(f => f.dataset.verdict)")) == {"crash"}
    page.select_option("[name=op]", "AveragePool")
    expect(visible).to_have_count(0)
    expect(page.locator(".operator:visible")).to_have_count(1)
    page.select_option("[name=verdict]", "")
    page.select_option("[name=op]", "")
    page.fill("[name=text]", "SLICE size>32")
    expect(visible).to_have_count(1)


def test_the_grid_tells_agreed_failed_unsupported_and_never_tried(show):
    page = show("known")
    for cell, state in {
        "19, float32": "failed",
        "7, float64": "unsupported",
        "19, float16": "untried",
    }.items():
        expect(page.locator(f"td[title^='AveragePool-{cell}']")).to_have_class(state)
    expect(page.locator(".detail:visible")).to_have_count(0)
    assert show("planted").locator("td.agreed").count() > 10


def test_light_dark_and_narrow(show):
    page = show("planted")

    def brightness():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").split(",")[0])

    assert brightness() > 200
    page.emulate_media(color_scheme="dark")
    assert brightness() < 50
    page.click("#theme")
    assert brightness() > 200
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_text_from_a_runtime_stays_text(show):
    page = show("hostile")
    for row in page.locator(".row").all():
        row.click()
    expect(page.locator(".note", has_text="<script>window.hacked=1</script>").first).to_be_visible()
    assert page.evaluate("[window.hacked ?? 0, document.images.length]") == [0, 0]


def test_a_graph_is_drawn_before_and_after_optimization(show):
    page = show("graphs")
    finding = opened(page.locator("[id^=matmultransposefusion-wrong-value]"))
    before, after = finding.locator("> .beside .drawing").all()
    assert before.locator(".changed text").all_text_contents() == ["Transpose", "MatMul"]
    assert after.locator(".node text").all_text_contents() == ["FusedMatMul"]
    upper, lower = (box.bounding_box() for box in before.locator(".node rect").all())
    assert upper["y"] + upper["height"] < lower["y"]
    for box in before.locator("g").all():
        assert (
            box.locator("text").bounding_box()["width"]
            < box.locator("rect").bounding_box()["width"]
        )
    expect(finding.locator("> .blame")).to_contain_text(
        "MatmulTransposeFusion, from level extended"
    )
    expect(page.locator("#rewrites")).to_contain_text("FusedMatMul (com.microsoft)")
    page.select_option("[name=op]", "MatMul")
    expect(finding).to_be_visible()
