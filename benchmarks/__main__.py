"""Time gradfit beside its fastest peers.

python -m benchmarks                        every job but the GPU's, sorted by ratio
python -m benchmarks --publish              the same, written to docs/speed.md and its chart
python -m benchmarks core features:losses   some modules, or sections of them
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from benchmarks.harness import measure, table

EVERYTHING = ["core", "features", "interfaces", "statistics", "pictures", "files", "files:scaling", "cluster"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="MODULE[:SECTION]")
    parser.add_argument("--publish", action="store_true")
    arguments = parser.parse_args()
    if arguments.publish and arguments.names:
        parser.error("--publish runs everything")
    rows = []
    for name in arguments.names or EVERYTHING:  # a process each, so that none inherits threads or memory
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            rows += process.submit(measure, name).result()
    print(table(rows), flush=True)
    if arguments.publish:
        from benchmarks.publish import publish

        publish(rows)


if __name__ == "__main__":
    main()
