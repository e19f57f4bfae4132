"""Triton kernels: PyTorch tensors and constants in, tensors out.

They compute in float64 whatever they read. Triton would pass a Python float as float32, so every number that
is not a count reaches a kernel in a tensor. Sums are gathered by program, without atomics, so they repeat.
"""
