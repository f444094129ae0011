"""`python -m benchmarks`."""

import argparse
import os
import resource
import signal
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from toolrelay import ToolrelayError

from . import machine
from .against import against
from .compare import COMPARISONS, compare
from .fleet import TODAY
from .model_server import ModelServer, model_server
from .processes import ROOT
from .report import write_report
from .results import Results, Section, Sitting
from .scale import SCENARIOS, measure
from .strain import FOR_ANY_RELEASE, STRAINS, strain
from .systems import SYSTEMS
from .tables import as_text, tables_of
from .workload import BenchmarkError

_RESULTS = ROOT / "benchmarks" / "results.json"
_REPEATS = 3
_OPEN_FILES = 4096  # A thousand event streams are past many systems' default.


def _positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def positive_number(text: str) -> float:
        if not (value := kind(text)) > 0:
            raise ValueError(text)
        return value

    return positive_number


def _setting(text: str) -> tuple[str, float]:
    name, _, value = text.partition("=")
    try:
        return name, float(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=NUMBER") from None


def _python(text: str) -> Path:
    if not os.access(text, os.X_OK) or not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text!r} is not the path of a Python")
    return Path(text).absolute()  # Not resolved: a virtualenv's Python is a link.


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    commands = parser.add_subparsers(dest="command", required=True)

    def measuring(
        name: str, summary: str, json: Path | None = None, repeats: int = _REPEATS
    ) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.add_argument("--repeats", type=_positive(int), default=repeats)
        command.add_argument(
            "--size", type=_positive(float), default=1, help="multiplies counts and durations"
        )
        command.add_argument(
            "--json", type=Path, default=json, help="where to save; its other sections are kept"
        )
        command.set_defaults(only=None, skip=[], set=[], usual_repeats=repeats)
        return command

    everything = measuring("all", "Both comparisons, then every scenario.", _RESULTS)
    for name, comparison in COMPARISONS.items():
        comparing = measuring(name, f"toolrelay and its peers, on {comparison.title.lower()}.")
        comparing.add_argument("--only", nargs="+", choices=SYSTEMS)
        comparing.add_argument("--set", nargs="+", type=_setting, metavar="NAME=NUMBER")
    scaling = measuring("scale", "toolrelay alone, at size.")
    scaling.add_argument("--only", nargs="+", choices=SCENARIOS)
    for command in (everything, scaling):
        command.add_argument("--skip", nargs="+", choices=SCENARIOS, default=[])
    opposing = measuring("against", "toolrelay and a release of it, in turns.", repeats=6)
    opposing.add_argument("python", type=_python, help="one that has the release installed")
    straining = measuring("strain", "toolrelay under large or awkward work.", repeats=1)
    straining.add_argument("--only", nargs="+", choices=STRAINS)
    straining.add_argument(
        "--python", type=_python, default=TODAY, help="measure the toolrelay that it has installed"
    )

    reporting = commands.add_parser("report", help="Write saved results into results.md.")
    reporting.add_argument("--json", type=Path, default=_RESULTS)
    reporting.add_argument("--page", type=Path, default=ROOT / "benchmarks" / "results.md")
    return parser


def _section(name: str, model: ModelServer, args: argparse.Namespace) -> tuple[Section, list[str]]:
    """One part's results, and the arguments that measure it again."""
    if name == "against":
        return against(model, args.python, repeats=args.repeats, size=args.size), [name, "PYTHON"]
    if args.command == "strain":
        section = strain(model, name, args.python, repeats=args.repeats, size=args.size)
        if args.python == TODAY:
            return section, ["strain", "--only", name]
        section.title += ", on the release"
        return section, ["strain", "--only", name, "--python", "PYTHON"]
    if name not in COMPARISONS:
        section = measure(model, name, repeats=args.repeats, size=args.size)
        return section, ["scale", "--only", name]
    systems, changes = list(dict.fromkeys(args.only or SYSTEMS)), dict(args.set or ())
    known = {setting for system in systems for setting in SYSTEMS[system].settings}
    if unknown := changes.keys() - known:
        raise BenchmarkError(f"There is no setting {min(unknown)}: use {', '.join(sorted(known))}.")
    section = compare(
        model,
        systems,
        repeats=args.repeats,
        size=args.size,
        changes=changes,
        comparison=COMPARISONS[name],
    )
    words = [name, *(["--only", *systems] if args.only else [])]
    if changes:
        words += ["--set", *(f"{setting}={value:g}" for setting, value in changes.items())]
    return section, words


def _names(args: argparse.Namespace) -> list[str]:
    if args.command in (*COMPARISONS, "against"):
        return [args.command]
    if args.command == "strain":
        return list(args.only or (STRAINS if args.python == TODAY else FOR_ANY_RELEASE))
    scenarios = [name for name in args.only or SCENARIOS if name not in args.skip]
    return [*COMPARISONS, *scenarios] if args.command == "all" else scenarios


def _measure(args: argparse.Namespace) -> None:
    figures = []
    results = _read(args.json) if args.json and args.json.exists() else Results()
    flags = [f"--repeats {args.repeats}"] * (args.repeats != args.usual_repeats)
    flags += [f"--size {args.size:g}"] * (args.size != 1)
    load, commit = os.getloadavg()[0], machine.commit()
    if load > 0.5:
        print(f"The load average is {load:.1f}: other work will distort times.", file=sys.stderr)

    with model_server() as model:
        for name in _names(args):
            section, words = _section(name, model, args)
            section.versions |= machine.package_versions()
            tables = map(as_text, tables_of(section, cpu=True, bounds=True))
            print(f"\n== {section.title}", *tables, sep="\n\n", end="\n\n", flush=True)
            figures += section.figures
            results.sittings[f"{name}-released" if "--python" in words else name] = Sitting(
                command=" ".join(["python -m benchmarks", *words, *flags]),
                date=datetime.now(UTC).date().isoformat(),
                commit=commit,
                machine=machine.this_machine(),
                load_average=load,
                section=section,
            )
            if args.json:  # After each part, so that a later failure loses none of it.
                args.json.write_text(results.model_dump_json(indent=1) + "\n", encoding="utf-8")

    if verdicts := [figure.met for figure in figures if figure.met is not None]:
        print(f"Within their bounds: {sum(verdicts)} of {len(verdicts)}.")
    if args.json:
        print(f"Saved in {args.json}.")


def _read(path: Path) -> Results:
    try:
        return Results.model_validate_json(path.read_bytes())
    except (OSError, ValueError):
        raise BenchmarkError(f"{path} holds no results: `make bench` writes them.") from None


def main() -> None:
    args = _parser().parse_args()
    # As an interrupt, so that every `with` block stops its processes.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(_OPEN_FILES, hard)), hard))
    try:
        if args.command == "report":
            write_report(_read(args.json), args.page)
        else:
            _measure(args)
    except (BenchmarkError, ToolrelayError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
