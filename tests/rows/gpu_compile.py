"""Compile the GPU's kernels for a real target, which needs no GPU: `python -m tests.rows.gpu_compile`.

Triton's interpreter accepts much that its compiler rejects. Here each launch compiles, with the arguments
that gradfit really passes, and runs nothing. It prints what each kernel needs, as a line of JSON.
"""

import json
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from gradfit.descent.textbook import step_rule
from gradfit.optimizers import Adam
from gradfit.problem.basis import Basis
from gradfit.problem.loss import LOGISTIC, POISSON, SQUARED, named_loss
from gradfit.problem.settings import Settings
from gradfit.problem.terms import make_terms
from gradfit.rows.gpu import gpu_block
from gradfit.rows.optimizer_state import OptimizerState
from gradfit.schedules import Clock, InverseTime

HUBER = named_loss("huber", 1.0, 0.0)


def block_of(d, dtype=torch.float32, n=600, degree=1, weighted=False, by_column=False):
    x = torch.zeros((d, n), dtype=dtype).T if by_column else torch.zeros((n, d), dtype=dtype)
    y, w = torch.zeros((1, n), dtype=torch.float64), torch.ones(n, dtype=torch.float64)
    return gpu_block(x, y, w if weighted else None, Basis.identity(make_terms(d, degree)))


def gradient(block, loss=SQUARED):
    block.evaluate(np.zeros((1, block.basis.size)), loss)


def epoch(block, batch, everything=False, tuned=False, loss=SQUARED):
    settings = Settings(optimizer=Adam(), average=True, fit_intercept=False) if everything else Settings()
    zeros, clock = np.zeros(block.basis.size), Clock(InverseTime(0.1, per="step") if everything else 0.1)
    rule = step_rule(settings, batch, 1.0)._replace(tuned=tuned)
    state = OptimizerState(zeros, HUBER if everything else loss, rule, clock, None)
    if everything:
        state.penalise(zeros, zeros, zeros, zeros)
        state.path = []
    block.for_steps().step_through(state)


def usual_jobs(d):
    yield "gradient", lambda: gradient(block_of(d))
    yield (
        "float64 weighted Huber gradient",
        lambda: gradient(block_of(d, torch.float64, weighted=True), HUBER),
    )
    yield "Gram matrix", lambda: block_of(d).gram(np.zeros(1))
    yield "mini-batch", lambda: epoch(block_of(d, n=512), 256)


def other_jobs():
    """The kernels' other branches, and counts of 1, which Triton turns into constants."""
    yield "prediction of one cell", lambda: block_of(1, n=1).predict(np.zeros((2, 2)))
    yield "polynomial by column", lambda: gradient(block_of(3, degree=3, by_column=True))
    yield "weighted sample", lambda: block_of(3, degree=2, weighted=True).gram(np.zeros(0), 4)
    yield "SGD on one row", lambda: epoch(block_of(20, n=1), 1)
    yield "a tuned short batch", lambda: epoch(block_of(3, n=9), 8, everything=True, tuned=True)
    for loss in (LOGISTIC, POISSON):
        plain, weighted = block_of(20), block_of(20, weighted=True)
        for block in (plain, weighted.with_columns(offset=weighted.weight)):
            yield f"gradient, {loss}", lambda block=block, loss=loss: gradient(block, loss)
            yield f"mini-batch, {loss}", lambda block=block, loss=loss: epoch(block, 256, loss=loss)
    yield "every option", lambda: epoch(block_of(20, weighted=True), 256, everything=True)


def needs(kernel):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        tool = triton.knobs.nvidia.cuobjdump.path
        usage = subprocess.run([tool, "-res-usage", file.name], capture_output=True, text=True, check=True)
    registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage.stdout).groups())
    return {"kernel": kernel.name, "registers": registers, "spilled": stack, "shared": kernel.metadata.shared}


def compile_only(capability):
    """From now on a launch compiles its kernel, and adds it to the list that this returns."""
    target, kernels = GPUTarget("cuda", capability, 32), []
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0, get_current_stream=lambda _: 0, get_current_target=lambda: target
        )
    )
    triton.JITFunction.__getitem__ = lambda self, grid: (
        lambda *arguments, **options: kernels.append(self.run(*arguments, grid=grid, warmup=True, **options))
    )
    return kernels


if __name__ == "__main__":
    kernels = compile_only(int(sys.argv[1]) if sys.argv[1:] else 90)
    jobs = [(f"{name}, d = {d}", job) for d in (20, 100, 1000) for name, job in usual_jobs(d)]
    for name, job in [*jobs, *other_jobs()]:
        job()
        print(*(json.dumps({"job": name, **needs(kernel)}) for kernel in kernels), sep="\n", flush=True)
        kernels.clear()
