"""index.html: one file that works offline."""

from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from opdiff.findings.gate import gate
from opdiff.findings.report import Report
from opdiff.reports import check_text, figures, text
from opdiff.reports.drawing import draw


@cache
def environment() -> Environment:
    made = Environment(
        loader=PackageLoader("opdiff.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.filters["count"] = "{:,}".format
    return made


def html_page(report: Report, folder: Path) -> str:
    template = environment().get_template("index.html.jinja")
    return template.render(
        report=report,
        decision=gate(report),
        folder=folder,
        text=text,
        figures=figures,
        draw=draw,
        checked=check_text,
    )
