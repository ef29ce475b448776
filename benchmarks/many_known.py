"""A folder of known findings that all differ, and all reproduce."""

from opdiff.backends.client import Worker
from opdiff.backends.spec import BackendSpec
from opdiff.findings.finding import in_order
from opdiff.findings.known_file import KnownVariant
from opdiff.judge.runner import Runner
from opdiff.triage.known import load_known


def write_known(folder, count, ops):
    """The shipped ones of these operators, each with one more trait of its reproducer, or two."""
    with Worker(BackendSpec()) as worker:
        runner = Runner(worker, timeout=10)
        stored = [
            (
                finding,
                variant,
                in_order(runner.expect(variant.case()).traits - set(variant.trigger)),
            )
            for finding in load_known().values()
            if finding.op in ops
            for variant in finding.variants
        ]
    folder.mkdir()
    for number in range(count):
        turn, place = divmod(number, len(stored))
        finding, variant, traits = stored[place]
        more = {traits[turn % len(traits)], traits[turn // len(traits)]}
        case = variant.case()
        case.model.producer_name = f"copy {number}"
        narrowed = KnownVariant.of(variant.symptom, [*variant.trigger, *in_order(more)], case)
        text = finding.model_copy(update={"variants": [narrowed]}).to_toml()
        (folder / f"known-{number}.toml").write_text(text)
