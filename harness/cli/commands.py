"""The commands and their options."""

from pathlib import Path
from time import monotonic
from typing import Annotated, Any

import typer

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


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


def _switch(name: str, text: str) -> Any:
    return typer.Option(name, help=text, show_default=False)


def _without(options: dict[str, Any], *names: str) -> dict[str, Any]:
    """Leaves those of a command's parameters that are settings."""
    return {name: value for name, value in options.items() if name not in names}


Backend = Annotated[
    str | None,
    _option(
        "SPEC", "onnxruntime (default), onnxruntime==X, reference, openvino, tract, or module:Name."
    ),
]
Python = Annotated[str | None, _option("PATH", "Run the backend in this interpreter.")]
Provider = Annotated[str | None, _option("NAME", "onnxruntime's execution provider.")]
Library = Annotated[str | None, _option("PATH", "Load this plugin provider: a file or a module.")]
Options = Annotated[list[str] | None, _option("KEY=VALUE", "A session's or a provider's option.")]
Transform = Annotated[str | None, _option("SPEC", "Test module:function in place of a runtime.")]
Plugins = Annotated[
    list[str] | None, _option("MODULE", "Add the operators that this module registers.")
]
Ops = Annotated[list[str] | None, _option("NAME", "Only these operators (default all).")]
Graphs = Annotated[
    bool | None, _switch("--graphs", "Graphs of several nodes; with --op, ones that have those.")
]
Dtypes = Annotated[list[str] | None, _option("NAME", "Only these types of data.")]
Opsets = Annotated[list[str] | None, _option("N", "Only models of these opsets.")]
Seed = Annotated[str | None, _option("N", "Repeat a run (default random).")]
Timeout = Annotated[str | None, _option("T", "Time limit for one case (default 10s).")]
Memory = Annotated[str | None, _option("SIZE", "Memory limit for the runtime (default 4G).")]
KnownFolders = Annotated[list[Path] | None, _option("DIR", "Add these known findings.")]
NoKnown = Annotated[bool | None, _switch("--no-known", "Ignore all known findings.")]
Strict = Annotated[
    bool | None, _switch("--strict", "Also fail on imprecise, disputed and fixed known findings.")
]
Out = Annotated[Path | None, _option("DIR", "Where the report goes (default opdiff-report).")]


@app.callback(invoke_without_command=True)
def _top(
    context: typer.Context,
    version: Annotated[bool, _switch("--version", "Print opdiff's version.")] = False,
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
def fuzz(
    context: typer.Context,
    backend: Backend = None,
    python: Python = None,
    provider: Provider = None,
    provider_library: Library = None,
    option: Options = None,
    transform: Transform = None,
    plugin: Plugins = None,
    op: Ops = None,
    graphs: Graphs = None,
    dtype: Dtypes = None,
    opset: Opsets = None,
    time: Annotated[str | None, _option("T", "Wall time: 90, 90s, 10m, 8h (default 60s).")] = None,
    examples: Annotated[str | None, _option("N", "Cases for each operator, or graphs.")] = None,
    seed: Seed = None,
    jobs: Annotated[str | None, _option("N", "Cores to use (default all).")] = None,
    shard: Annotated[str | None, _option("I/N", "Do part I of a run split N ways.")] = None,
    dask: Annotated[str | None, _option("ADDRESS", "Run on this dask scheduler.")] = None,
    timeout: Timeout = None,
    memory: Memory = None,
    known: KnownFolders = None,
    no_known: NoKnown = None,
    strict: Strict = None,
    out: Out = None,
    resume: Annotated[
        bool, _switch("--resume", "Go on with the interrupted run in --out.")
    ] = False,
) -> int:
    """Generate cases, diff them against the oracles, shrink failures and write a report."""
    options = dict(locals())
    started = monotonic()  # `--time` counts the imports too
    from opdiff.cli.head_start import run

    return run(_without(options, "context", "resume"), resume, started, context.obj)


@app.command()
def replay(
    context: typer.Context,
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Test folders or reports.")
    ],
    backend: Backend = None,
    python: Python = None,
    provider: Provider = None,
    provider_library: Library = None,
    option: Options = None,
    transform: Transform = None,
    plugin: Plugins = None,
    timeout: Timeout = None,
    memory: Memory = None,
    known: KnownFolders = None,
    no_known: NoKnown = None,
    strict: Strict = None,
    verbose: Annotated[bool, _switch("--verbose", "Show each failure in full.")] = False,
    out: Annotated[Path | None, _option("DIR", "Write a report of those that fail.")] = None,
) -> int:
    """Judge findings, or any ONNX test folders, against the oracles."""
    options = dict(locals())
    from opdiff.cli.replay import run

    options = _without(options, "context", "paths", "verbose", "out")
    return run(paths, verbose, out, options, context.obj)


@app.command()
def check(
    context: typer.Context,
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX model or test folder.")],
    inputs: Annotated[
        list[str] | None,
        _option("PATH", ".npz, .npy, .pb, a test folder, or NAME=PATH (default made up)."),
    ] = None,
    dim: Annotated[list[str] | None, _option("NAME=N", "Set a symbolic dimension.")] = None,
    seed: Annotated[str | None, _option("N", "Make up other inputs (default 0).")] = None,
    backend: Backend = None,
    python: Python = None,
    provider: Provider = None,
    provider_library: Library = None,
    option: Options = None,
    transform: Transform = None,
    plugin: Plugins = None,
    timeout: Timeout = None,
    memory: Memory = None,
    known: KnownFolders = None,
    no_known: NoKnown = None,
    strict: Strict = None,
    out: Out = None,
    partial: Annotated[
        bool, _switch("--partial", "Pass although some nodes could not be judged.")
    ] = False,
) -> int:
    """Find the nodes of your own model that the runtime gets wrong, and cut them out."""
    options = dict(locals())
    from opdiff.cli.check import run

    options = _without(options, "context", "model", "inputs", "dim", "partial")
    return run(model, inputs or [], dim or [], partial, options, context.obj)


@app.command()
def export(
    out: Annotated[Path, _option("DIR", "A new or empty folder for the cases.")],
    plugin: Plugins = None,
    op: Ops = None,
    graphs: Graphs = None,
    dtype: Dtypes = None,
    opset: Opsets = None,
    examples: Annotated[
        str | None, _option("N", "For each operator (20), or graphs (200).")
    ] = None,
    seed: Seed = None,
) -> int:
    """Write cases with expected outputs and bounds as ONNX test folders, for any runtime."""
    options = dict(locals())
    from opdiff.cli.export import run

    return run(out, _without(options, "out"))


@app.command()
def bisect(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="Findings, test folders or known findings."),
    ],
    releases: Annotated[list[str] | None, _option("X,Y", "Try only these (default all).")] = None,
    option: Options = None,
    timeout: Timeout = None,
    memory: Memory = None,
    write: Annotated[bool, _switch("--write", "Put the releases into known findings.")] = False,
    as_json: Annotated[bool, _switch("--json", "Print JSON.")] = False,
) -> int:
    """Name the releases of onnxruntime in which a finding came and went."""
    from opdiff.cli.bisect import run

    return run(
        paths,
        releases or [],
        write,
        as_json,
        {"option": option, "timeout": timeout, "memory": memory},
    )


@app.command()
def accept(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A finding's folder.")],
    why: Annotated[str, _option("TEXT", "Why it is a bug, from the specification.")],
    link: Annotated[str, _option("URL", "The report in the runtime's tracker.")] = "",
    known: Annotated[Path | None, _option("DIR", "Where to put it (default opdiff-known).")] = None,
    plugin: Plugins = None,
) -> int:
    """Turn a finding into a known finding, which no longer fails a run."""
    from opdiff.cli.accept import run

    return run(path, why, link, known, {"plugin": plugin})


@app.command()
def report(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Reports, or a folder of them.")
    ],
    out: Annotated[Path, _option("DIR", "Where the merged report goes.")],
) -> int:
    """Merge the reports of a run's shards into one, and render it again."""
    from opdiff.cli.report import run

    return run(folders, out)


@app.command()
def compare(
    reports: Annotated[
        list[Path], typer.Argument(metavar="REPORT REPORT...", help="Oldest first.")
    ],
    strict: Annotated[
        bool, _switch("--strict", "Also fail on imprecise and disputed findings.")
    ] = False,
    as_json: Annotated[bool, _switch("--json", "Print JSON.")] = False,
    out: Annotated[Path | None, _option("DIR", "Write an HTML scoreboard there.")] = None,
) -> int:
    """List new, fixed and shared findings, and lost support, from each report to the next."""
    from opdiff.cli.compare import run

    return run(reports, strict, as_json, out)


@app.command()
def ops(
    as_json: Annotated[bool, _switch("--json", "Print JSON, keyed by operator.")] = False,
    plugin: Plugins = None,
) -> int:
    """List the operators, versions and dtypes that opdiff covers."""
    from opdiff.cli.ops import run

    return run(as_json, {"plugin": plugin})
