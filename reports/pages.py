"""The files that are rendered from report.json, by name."""

from collections.abc import Callable
from pathlib import Path

from opdiff.findings.report import Report
from opdiff.reports.html import html_page
from opdiff.reports.junit import junit_xml
from opdiff.reports.summary import summary_markdown

PAGES: dict[str, Callable[[Report, Path], str]] = {
    "index.html": html_page,
    "junit.xml": junit_xml,
    "summary.md": summary_markdown,
}
