"""Random numbers for kernels, from SplitMix64 (Steele, Lea and Flood, 2014), whose state is one integer."""

import numpy as np

from gradfit.kernels.compiler import inner

GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio: what the state grows by
FIRST_MIXER = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_MIXER = np.uint64(0x94D049BB133111EB)
_HALF_WORD = np.uint64(32)


@inner
def mixed(state: np.uint64) -> np.uint64:
    """A word whose upper half is random. The generator's last shift, which serves the lower, is left out."""
    bits = (state ^ state >> np.uint64(30)) * FIRST_MIXER
    return (bits ^ bits >> np.uint64(27)) * _SECOND_MIXER


@inner
def uniform_below(limit: int, bits: np.uint64) -> np.uint64:
    """Scale the upper half of a random word to a number from 0 to `limit` − 1, without a division."""
    return (bits >> _HALF_WORD) * np.uint64(limit) >> _HALF_WORD
