"""The commands and their options."""

from pathlib import Path
from time import monotonic
from typing import Annotated, Any

import typer

from opdiff.cli.options import BACKEND, CASES, JUDGING, option, switch, with_settings
from opdiff.core.errors import OpdiffError

app = typer.Typer(
    help="Finds where an ONNX runtime computes an operator wrongly, and shrinks each case.\n\n"
    "Exit status: 1 if something is wrong and not accepted, or else 2 if the job was not done "
    "in full, or else 0.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_FINISH_WHAT_THEY_WRITE = ("fuzz", "replay", "check", "report")
Options = dict[str, Any]
Json = Annotated[bool, switch("--json", "Print JSON.")]


def _paths(metavar: str, text: str) -> Any:
    return typer.Argument(metavar=metavar, help=text)


@app.callback(invoke_without_command=True)
def _top(
    context: typer.Context,
    version: Annotated[bool, switch("--version", "Print opdiff's version.")] = False,
) -> int:
    if version:
        from importlib import metadata

        print(f"opdiff {metadata.version('opdiff')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())
    elif context.invoked_subcommand not in _FINISH_WHAT_THEY_WRITE:
        context.with_resource(context.obj.interruptible())
    return 2


@app.command()
@with_settings(BACKEND, CASES, "invalid like dim time jobs shard dask", JUDGING, "out")
def fuzz(
    context: typer.Context,
    options: Options,
    resume: Annotated[bool, switch("--resume", "Go on with the interrupted run in --out.")] = False,
) -> int:
    """Generate cases, diff them against the oracles, shrink failures and write a report."""
    started = monotonic()  # `--time` counts the imports too
    from opdiff.cli.head_start import run

    return run(options, resume, started, context.obj)


@app.command()
@with_settings(BACKEND, "invalid", JUDGING)
def replay(
    context: typer.Context,
    options: Options,
    paths: Annotated[list[Path], _paths("PATH...", "Test folders or reports.")],
    verbose: Annotated[bool, switch("--verbose", "Show each failure in full.")] = False,
    out: Annotated[Path | None, option("DIR", "Write a report of those that fail.")] = None,
) -> int:
    """Judge findings, or any ONNX test folders, against the oracles."""
    from opdiff.cli.replay import run

    return run(paths, verbose, out, options, context.obj)


@app.command()
@with_settings("seed", BACKEND, JUDGING, "out")
def check(
    context: typer.Context,
    options: Options,
    model: Annotated[Path, _paths("MODEL", "An ONNX model or test folder.")],
    inputs: Annotated[
        list[str] | None,
        option("PATH", ".npz, .npy, .pb, a test folder, or NAME=PATH (default made up)."),
    ] = None,
    dim: Annotated[list[str] | None, option("NAME=N", "Set a symbolic dimension.")] = None,
    samples: Annotated[int, option("N", "Make up this many sets of inputs.")] = 1,
    against: Annotated[
        list[str] | None, option("OTHER", "Compare with a model, a backend or an interpreter.")
    ] = None,
    tolerance: Annotated[
        float | None, option("X", "The relative L2 error allowed in an output.")
    ] = None,
    partial: Annotated[bool, switch("--partial", "Pass with some nodes not judged.")] = False,
) -> int:
    """Find the nodes of your own model that the runtime gets wrong, and cut them out."""
    from opdiff.cli.check import run

    given = {"inputs": inputs or [], "dims": dim or [], "samples": samples, "partial": partial}
    if len(against or ()) > 1:
        raise OpdiffError("--against takes one other side; run `check` once for each")
    return run(
        model,
        given | {"against": against[0] if against else None, "tolerance": tolerance},
        options,
        context.obj,
    )


@app.command()
@with_settings("plugin", CASES)
def export(options: Options, out: Annotated[Path, option("DIR", "A new or empty folder.")]) -> int:
    """Write cases with expected outputs and bounds as ONNX test folders, for any runtime."""
    from opdiff.cli.export import run

    return run(out, options)


@app.command()
@with_settings("option timeout memory")
def bisect(
    options: Options,
    paths: Annotated[list[Path], _paths("PATH...", "Findings, test folders or known findings.")],
    releases: Annotated[list[str] | None, option("X,Y", "Try only these (default all).")] = None,
    write: Annotated[bool, switch("--write", "Put the releases into known findings.")] = False,
    as_json: Json = False,
) -> int:
    """Name the releases of onnxruntime in which a finding came and went."""
    from opdiff.cli.bisect import run

    return run(paths, releases or [], write, as_json, options)


@app.command()
@with_settings("plugin")
def accept(
    options: Options,
    paths: Annotated[list[Path], _paths("PATH...", "Reports, or findings' folders.")],
    why: Annotated[str | None, option("TEXT", "Why it is a bug, from the specification.")] = None,
    link: Annotated[str, option("URL", "The report in the runtime's tracker.")] = "",
    known: Annotated[Path | None, option("DIR", "Where to put it (default opdiff-known).")] = None,
) -> int:
    """Take findings, or a whole report, as known. Then only what is new, worse or lost fails."""
    from opdiff.cli.accept import run

    return run(paths, why, link, known, options)


@app.command()
def report(
    folders: Annotated[list[Path], _paths("DIR...", "Reports, or a folder of them.")],
    out: Annotated[Path, option("DIR", "Where the merged report goes.")],
) -> int:
    """Merge the reports of a run's shards into one, and render it again."""
    from opdiff.cli.report import run

    return run(folders, out)


@app.command()
def compare(
    reports: Annotated[list[Path], _paths("REPORT REPORT...", "Oldest first.")],
    strict: Annotated[bool, switch("--strict", "Also fail on imprecise and disputed.")] = False,
    as_json: Json = False,
    out: Annotated[Path | None, option("DIR", "Write an HTML scoreboard there.")] = None,
) -> int:
    """List new, fixed and shared findings, and lost support, from each report to the next."""
    from opdiff.cli.compare import run

    return run(reports, strict, as_json, out)


@app.command()
def scoreboard(
    backends: Annotated[
        list[str] | None, _paths("BACKEND...", "Default onnxruntime, its web build and the others.")
    ] = None,
    op: Annotated[list[str] | None, option("NAME", "Only these operators.")] = None,
    domain: Annotated[list[str] | None, option("NAME", "Only this domain's operators.")] = None,
    examples: Annotated[int, option("N", "Cases for each operator (default 20).")] = 20,
    seed: Annotated[int, option("N", "The seed that all share (default 1).")] = 1,
    jobs: Annotated[int | None, option("N", "Cores to use (default all).")] = None,
    out: Annotated[Path, option("DIR", "Default opdiff-scoreboard.")] = Path("opdiff-scoreboard"),
) -> int:
    """Fuzz several backends on one seed, and set their support and their causes side by side."""
    from opdiff.cli.scoreboard import run

    numbers = {"examples": examples, "seed": seed, "jobs": jobs}
    chosen = {key: [str(value)] for key, value in numbers.items() if value is not None}
    return run(backends or [], chosen | {"op": op or [], "domain": domain or []}, out)


@app.command()
@with_settings("backend python cpu option timeout memory")
def conform(options: Options) -> int:
    """Tell the author of a program what it gets wrong of the backend protocol."""
    from opdiff.cli.conform import run

    return run(options)


@app.command()
@with_settings("plugin domain")
def ops(options: Options, as_json: Json = False) -> int:
    """List the operators, versions and dtypes that opdiff covers."""
    from opdiff.cli.ops import run

    return run(as_json, options)
