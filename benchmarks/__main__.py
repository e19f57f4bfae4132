"""Time gradfit beside its fastest peers.

python -m benchmarks                        every group but the GPU's
python -m benchmarks core features:losses   some groups, or sections of them
python -m benchmarks --publish levels       also replace those groups' tables in docs/speed.md

The group `penalties` needs R with glmnet.
The groups `specialists` and `clustered` need R with fixest, quantreg and conquer: Rscript on PATH, or its
path in RSCRIPT.
"""

import argparse
import compileall
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import gradfit
from benchmarks.harness import Skipped, measure, table
from benchmarks.publish import groups, publish


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="GROUP[:SECTION]")
    parser.add_argument("--publish", action="store_true")
    arguments = parser.parse_args()
    compileall.compile_dir(Path(gradfit.__file__).parent, quiet=1)  # as pip has done for the peers
    published = groups()
    if arguments.publish and not set(arguments.names) <= set(published):
        parser.error(f"--publish takes whole groups: {', '.join(published)}")
    for name in arguments.names or published:  # a process each, so that none inherits threads or memory
        try:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                rows = process.submit(measure, name).result()
        except Skipped as reason:
            print(f"Skipped {name}: {reason}.", file=sys.stderr)
            continue
        print(table(rows), end="\n\n", flush=True)
        if arguments.publish:
            publish(name, rows)


if __name__ == "__main__":
    main()
