"""gradfit beside PyTorch, with the data on the GPU: `python -m benchmarks gpu`. It needs about 20 GB there.

`TRITON_INTERPRET=1 python -m benchmarks gpu:toy` runs the same code on a few rows without a GPU. That checks
the answers, and its times mean nothing.
"""

import sys

import numpy as np

from benchmarks.harness import Race, best_time
from gradfit import GDRegressor
from gradfit.errors import InputError
from gradfit.inputs.devices import require_gpu
from gradfit.inputs.lookup import as_table
from gradfit.kernels.loss import GRADIENT
from gradfit.problem.loss import SQUARED
from gradfit.problem.settings import Settings

try:
    import torch
except ImportError:  # `rows` says so
    torch = None

BATCH, RATE = 256, 0.01


def finished(call):
    """The same call, but not over until the GPU is."""

    def wait():
        result = call()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return result

    return wait


def table(n, d, dtype, awkward=False):
    """Normal columns, or correlated, off-centre and badly scaled ones, and a noisy linear target."""
    torch.manual_seed(0)
    kind = {"dtype": dtype, "device": "cuda" if torch.cuda.is_available() else "cpu"}
    X = torch.randn(n, d, **kind)
    if awkward:
        X += 2 * torch.randn(n, 1, **kind)
    y = 5 + X @ torch.randn(d, **kind) + torch.randn(n, **kind)
    if awkward:
        X += torch.empty(d, **kind).uniform_(-20, 20)
        X *= 10 ** torch.empty(d, **kind).uniform_(-2, 3)
    return X, y


def pieces(X, y):
    height = 2**25 // X.shape[1]
    return ((x.double(), target.double()) for x, target in zip(X.split(height), y.split(height), strict=True))


def excess_of(X, y):
    """A judge: the excess squared loss of an intercept and coefficients, by PyTorch in float64."""
    centre, scale = X[:4096].double().mean(0), X[:4096].double().std(0)

    def standardised(x):
        return torch.nn.functional.pad((x - centre) / scale, (1, 0), value=1.0)

    gram = sum(A.T @ A for A in (standardised(x) for x, _ in pieces(X, y)))

    def judge(answer):
        intercept, coef = (torch.as_tensor(each, dtype=torch.float64, device=X.device) for each in answer)
        slope = squares = 0
        for x, target in pieces(X, y):
            residual = x @ coef + intercept - target
            slope, squares = slope + residual @ standardised(x), squares + residual @ residual
        gap = slope @ torch.linalg.solve(gram, slope)
        return float(gap / (squares - gap))

    return judge


def fitted(X, y, **settings):
    model = GDRegressor(device="cuda", **settings).fit(X, y)
    return model.intercept_, model.coef_


def gradient(n, d, dtype):
    X, y = table(n, d, dtype)
    coef = torch.randn_like(X[0])
    theta, rows = np.r_[0, coef.tolist()][None], as_table(X, y, None, Settings(device="cuda")).rows
    exact = sum((x @ coef.double() - target) @ x for x, target in pieces(X, y))
    row = Race(
        f"One gradient, {n:,} × {d}, {str(dtype).removeprefix('torch.')}",
        lambda: rows.evaluate(theta, SQUARED)[0, GRADIENT + 1 :],
        {"PyTorch's X.T @ (X @ w - y)": finished(lambda: X.T @ (X @ coef - y))},
        lambda found: float((torch.as_tensor(found, device=X.device) - exact).norm() / exact.norm()),
        floor=1.5,
        label="relative error",
    ).run()
    row.job += f" ({row.seconds / best_time(finished(X.sum))[0]:.2f} reads of X)"
    return row


def normal_equations(X, y):
    sums, mean = X.sum(0), y.mean()
    coef = torch.linalg.solve(X.T @ X - torch.outer(sums, sums / len(X)), X.T @ y - sums * mean)
    return mean - sums @ coef / len(X), coef


def default_fit(n, d, floor):
    X, y = table(n, d, torch.float64, awkward=True)
    peers = {"PyTorch's normal equations": finished(lambda: normal_equations(X, y))}
    return Race(
        f"Default fit, {n:,} × {d}, float64", lambda: fitted(X, y), peers, excess_of(X, y), floor
    ).run()


def pytorch_epoch(X, y):
    """The gradient is written out: autograd and `torch.optim` would only add launches."""
    order, intercept, coef = torch.randperm(len(X), device=X.device), X.new_zeros(()), torch.zeros_like(X[0])
    for x, target in zip(X[order].split(BATCH), y[order].split(BATCH), strict=True):
        residual = torch.addmv(intercept - target, x, coef)
        coef.addmv_(x.T, residual, alpha=-RATE / len(x))
        intercept.sub_(residual.mean(), alpha=RATE)
    return intercept, coef


def minibatch_epoch(n, d):
    X, y = table(n, d, torch.float32)
    return Race(
        f"Mini-batch epoch, {n:,} × {d}, batches of {BATCH}, float32",
        lambda: fitted(X, y, batch_size=BATCH, learning_rate=RATE, max_iter=1, tol=None),
        {"a PyTorch loop": finished(lambda: pytorch_epoch(X, y))},
        excess_of(X, y),
        floor=5,
        margin=0.05,  # since the two take the rows in other orders
    ).run()


def rows(shapes=((20_000_000, 20), (10_000_000, 100), (2_000_000, 1000)), epoch_rows=2_000_000):
    try:
        require_gpu("cuda")
    except InputError as error:
        print(f"Skipped the GPU's benchmarks. {error}", file=sys.stderr)
        return
    yield from (gradient(n, d, dtype) for n, d in shapes for dtype in (torch.float32, torch.float64))
    yield from (default_fit(n, d, floor=2 if d >= 1000 else 1) for n, d in shapes)
    yield from (minibatch_epoch(epoch_rows, d) for _, d in shapes[:2])


def toy():
    return rows(((600, 3), (300, 70)), 1024)
