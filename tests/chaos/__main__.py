"""Put a real stack through faults, and check that it kept its promises."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import uvloop

from .checker import check, repeated_effects
from .kinds import KINDS
from .mutant import without_claim_check
from .report import Report, bites
from .rounds import run_chaos


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="fixes the work and the faults' order")
    parser.add_argument("--runs", type=int, default=2000, help="at least this many")
    parser.add_argument(
        "--calls", type=int, default=0, help="add quick calls until there are at least this many"
    )
    parser.add_argument("--faults", type=int, default=len(KINDS), help="one of each kind at least")
    parser.add_argument(
        "--mutant",
        action="store_true",
        help="use a copy without the claim check, and pass only if repeated effects are reported",
    )
    parser.add_argument("--no-store", action="store_true", help="with no store, and on SQLite")
    options = parser.parse_args()
    if options.faults < len(KINDS):
        parser.error(f"--faults must be at least {len(KINDS)}, one of each kind")

    folder = Path(tempfile.mkdtemp(prefix="toolrelay-chaos-"))
    print(f"Seed {options.seed}. If it fails, logs and effects stay in {folder}.", flush=True)
    env = without_claim_check(folder / "mutant") if options.mutant else {}
    report = Report()

    def judge(ordeal):
        # After several rounds, the last report is that of the whole run.
        print(report.add(ordeal, bites(ordeal.evidence), check(ordeal.evidence)), flush=True)

    uvloop.run(
        run_chaos(
            folder,
            judge,
            seed=options.seed,
            runs=options.runs,
            faults=options.faults,
            calls=options.calls,
            storage=not options.no_store,
            env=env,
        )
    )

    if options.mutant:
        if not report.violations[repeated_effects.title]:
            sys.exit("\nFAILED: the checker saw no repeated effect without the claim check.")
        print("\nPassed: the checker caught the build without the claim check.")
    else:
        report.exit_unless_passed()
        print("\nPassed.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
