"""Run many trials, and print each failure, with the command that repeats it, and then the counts."""

import argparse
import ast
import sys

from tests.differential.cases import Limits
from tests.differential.trials import counts, run_trial


def constant(text: str) -> tuple[str, object]:
    name, _, value = text.partition("=")
    return name, ast.literal_eval(value)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.differential", description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", type=int, nargs="+", metavar="TRIAL", help="run just these, and show them")
    parser.add_argument("--terms", type=int, default=Limits.terms, help="the most terms in a case")
    parser.add_argument("--rows", type=int, default=Limits.rows, help="the most rows in a case")
    parser.add_argument("--work", type=float, default=Limits.work, help="the most rows × numbers² in a case")
    parser.add_argument("--linked", action="store_true", help="draw the losses that have a link")
    parser.add_argument(
        "--set",
        type=constant,
        action="append",
        default=[],
        metavar="gradfit.MODULE.NAME=VALUE",
        help="patch a constant",
    )
    parser.add_argument("--verbose", action="store_true", help="show every trial")
    options = parser.parse_args()

    limits = Limits(options.terms, options.rows, options.work, options.linked)
    verdicts = []
    try:
        for trial in options.only or range(options.trials):
            verdict = run_trial(options.seed, trial, limits, dict(options.set))
            verdicts.append(verdict)
            if (
                verdict.fault
                or (verdict.warning and not verdict.says_separated)
                or options.only
                or options.verbose
            ):
                print(verdict, flush=True)
    finally:  # an interrupted run still has its counts
        for name, count in counts(verdicts).items():
            print(f"{name}: {count:g}")
    return int(any(verdict.fault for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main())
