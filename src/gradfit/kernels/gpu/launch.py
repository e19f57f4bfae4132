"""What launching any of the kernels takes."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
import torch
import triton

Tensor: TypeAlias = Any
F = TypeVar("F", bound=Callable[..., Any])


def jit(function: F) -> F:
    return cast(F, triton.jit(function))


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
    """Run a kernel on the device of its first argument, which need not be the current one."""
    with torch.cuda.device_of(arguments[0]):
        kernel[grid](*arguments, **options, enable_fp_fusion=True)


def sent(values: Any, device: Any) -> Tensor:
    """A copy of some numbers of the host, in float64."""
    return torch.tensor(np.ascontiguousarray(values, dtype=np.float64), device=device)


def power_of_two(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


@cache
def processors(device: Any) -> int:
    return int(torch.cuda.get_device_properties(device).multi_processor_count) if device.type == "cuda" else 1


def tile_shape(columns: int, cells: int, most_rows: int) -> dict[str, int]:
    """A tile of about `cells` that holds whole rows, with 16 cells to a thread where there are that many."""
    width = power_of_two(columns)
    height = min(max(cells // width, 1), most_rows)
    warps = min(max(height * width // 512, width // 128, 1), 16)
    return {"HEIGHT": height, "WIDTH": width, "num_warps": warps}
