"""The dot product and the scaled sum of runs of doubles, each given by an array and a flat index."""

from gradfit.kernels.compiler import inner
from gradfit.kernels.simd import LANES, Int, Memory, fma, load, load_some, splat, store, total


@inner
def dot_of_runs(a: Memory, a_start: Int, b: Memory, b_start: Int, count: Int) -> float:
    """The dot product of `count` entries of a with as many of b."""
    even = odd = splat(0.0)  # two sums in turn, so that one addition need not wait for the last
    whole = count & -LANES
    for i in range(0, whole, LANES):
        even, odd = odd, fma(load(a, a_start + i), load(b, b_start + i), even)
    rest_of_a = load_some(a, a_start + whole, count - whole)
    rest_of_b = load_some(b, b_start + whole, count - whole)
    return float(total(fma(rest_of_a, rest_of_b, even + odd)))


@inner
def add_multiple(target: Memory, at: Int, factor: float, source: Memory, start: Int, count: Int) -> None:
    """Add a multiple of `count` entries of `source` to `target`, which must have room for whole vectors."""
    factors, whole = splat(factor), count & -LANES
    for i in range(0, whole, LANES):
        store(target, at + i, fma(factors, load(source, start + i), load(target, at + i)))
    if whole < count:
        rest = load_some(source, start + whole, count - whole)
        store(target, at + whole, fma(factors, rest, load(target, at + whole)))
