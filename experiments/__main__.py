"""Regenerate results/NAME/ from experiments/NAME.toml. A stopped run resumes."""

import argparse
import sys
import time

from rich.console import Console
from rich.progress import Progress

from expdesign.support.errors import ExpdesignError
from expdesign.support.progress import reporting_to
from experiments.running import ROOT, run_study, study_files


def main() -> int:
    """Run the studies that the command line names. One that fails does not stop the others."""
    studies = study_files()
    parser = argparse.ArgumentParser("python -m experiments", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default, all of: {', '.join(studies)}")
    parser.add_argument(
        "--quick", action="store_true", help="use each [quick] table, and write to .runs/quick/"
    )
    parser.add_argument("--jobs", type=int, metavar="N", help="processes (by default, one for each core)")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in studies]:
        parser.error(f"there is no study {unknown[0]!r}: choose from {', '.join(studies)}")
    status = 0
    for name in options.names or studies:
        try:
            print(_run(name, options.quick, options.jobs), flush=True)
        except ExpdesignError as error:
            print(f"{name} failed: {error}", file=sys.stderr)
            status = 1
        except KeyboardInterrupt:
            print(f"{name} was stopped. The same command resumes it.", file=sys.stderr)
            return 130
    return status


def _run(name: str, quick: bool, jobs: int | None) -> str:
    began, console = time.perf_counter(), Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bars:
        bar = bars.add_task(name, total=None)

        def show(task: str, done: float, total: float | None) -> None:
            bars.update(bar, description=f"{name}: {task}", completed=done, total=total)

        with reporting_to(show):
            folder = run_study(study_files()[name], quick=quick, jobs=jobs)
    return f"{folder.relative_to(ROOT) / 'README.md'} ({time.perf_counter() - began:.1f} s)"


if __name__ == "__main__":
    sys.exit(main())
