"""What launching any of the kernels takes."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
import torch
import triton

Tensor: TypeAlias = Any
F = TypeVar("F", bound=Callable[..., Any])

PROGRAMS_PER_PROCESSOR = 12  # several times what runs at once, so that none is left idle toward the end

# A thread keeps its share of a tile, and of the vectors that are as long as a row, in its registers.
_WARP = 32  # threads
_CELLS_PER_THREAD = 16
_COLUMNS_PER_THREAD = 4
_MOST_WARPS = 16


def jit(function: F) -> F:
    """`triton.jit`, with the function's own type kept for the checker."""
    return cast(F, triton.jit(function))


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
    """Run a kernel on the device of its first argument, which need not be the current one."""
    with torch.cuda.device_of(arguments[0]):
        kernel[grid](*arguments, **options, enable_fp_fusion=True)


def sent(values: Any, device: torch.device) -> Tensor:
    """A float64 copy, on the device, of some numbers of the host."""
    return torch.tensor(np.ascontiguousarray(values, dtype=np.float64), device=device)


def power_of_two(count: int) -> int:
    """The least power of two that is at least `count`. Each side of a Triton tile must be one."""
    return 1 << max(count - 1, 0).bit_length()


@cache
def processors(device: torch.device) -> int:
    """The device's streaming multiprocessors, or 1 in Triton's interpreter."""
    return int(torch.cuda.get_device_properties(device).multi_processor_count) if device.type == "cuda" else 1


def tile_shape(columns: int, cells: int, most_rows: int) -> dict[str, int]:
    """The launch options for a tile of about `cells` that holds whole rows."""
    width = power_of_two(columns)
    height = min(max(cells // width, 1), most_rows)
    warps_for_cells = height * width // (_WARP * _CELLS_PER_THREAD)
    warps_for_a_row = width // (_WARP * _COLUMNS_PER_THREAD)
    warps = min(max(warps_for_cells, warps_for_a_row, 1), _MOST_WARPS)
    return {"HEIGHT": height, "WIDTH": width, "num_warps": warps}
