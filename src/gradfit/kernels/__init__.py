"""Compiled inner loops: arrays and constants in, arrays out.

Throughout, `d` counts a table's inputs, `p` its terms and `k` its targets. Numba compiles a kernel again for
each type of argument, so what is absent is passed as an empty array, and not as None. A `Switch` and an
offset may be None for that very reason: a kernel is then compiled without their code. An index is cast to
`np.uint64` where that spares an inner loop Numba's check for negative indices.
"""
