"""Where data is, and where it should go. PyTorch is imported only for data that needs the GPU."""

import importlib
import os
import sys
from typing import Any

import numpy as np

from gradfit.errors import InputError

_DLPACK_GPUS = (2, 13)  # CUDA, and CUDA's managed memory


def is_tensor(values: object) -> bool:
    return isinstance(values, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_device_array(values: Any) -> bool:
    """Whether it is a PyTorch tensor, wherever that is, or another library's array on a GPU."""
    if values is None or type(values) is np.ndarray:
        return False
    return is_tensor(values) or (hasattr(type(values), "__dlpack_device__") and _on_gpu(values))


def _on_gpu(values: Any) -> bool:
    if is_tensor(values):
        return bool(values.is_cuda)
    try:
        return values.__dlpack_device__()[0] in _DLPACK_GPUS
    except (TypeError, BufferError):  # Arrow has DLPack only for numbers with none missing
        return False


def wants_gpu(device: object) -> bool:
    return str(device).startswith("cuda")


def _interpreting() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


def gpu_for(X: Any, device: object) -> Any:
    """`gradfit.model.gpu` if X is on a GPU, else None. For Triton's interpreter, a CPU tensor is."""
    if not is_device_array(X):
        return None
    if _on_gpu(X) or (wants_gpu(device) and _interpreting() and not sys.modules["torch"].cuda.is_available()):
        return gpu_module("cuda")
    return None


def _imported(module: str, name: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"The GPU needs {name}, which cannot be imported ({error}). Install the gpu extra, on Linux: "
            "pip install 'gradfit[gpu]'. Or pass data on the host, with device='cpu'."
        ) from None


def gpu_module(device: object) -> Any:
    """`gradfit.model.gpu`, or an error that says what "cuda" or "cuda:N" lacks."""
    torch, index = _imported("torch", "PyTorch"), str(device).partition(":")[2]
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if not (count or _interpreting()):
        cause = (
            "Check the driver and CUDA_VISIBLE_DEVICES"
            if torch.version.cuda
            else "This PyTorch is built for the CPU alone: install a CUDA build, as the gpu extra does"
        )
        raise InputError(f"There is no CUDA device for device={str(device)!r}. {cause}, or use device='cpu'.")
    if str(device) != "cuda" and index not in map(str, range(max(count, 1))):
        raise InputError(f"There is no device {str(device)!r}: the GPUs go up to 'cuda:{max(count, 1) - 1}'.")
    _imported("triton", "Triton")
    return importlib.import_module("gradfit.model.gpu")


def plain(tensor: Any, name: str) -> Any:
    """A dense tensor of real numbers, cut loose from autograd, in the same memory."""
    if tensor.device.type not in ("cpu", "cuda"):
        raise InputError(
            f"{name} is on the device '{tensor.device}', and only the CPU and CUDA are supported."
        )
    if str(tensor.layout) != "torch.strided" or tensor.is_nested or tensor.is_quantized:
        raise InputError(
            f"{name} is a sparse, nested or quantized tensor. Pass a dense one, or a SciPy matrix."
        )
    if tensor.is_complex():
        raise InputError(f"Complex data not supported: {name} holds complex numbers.")
    return tensor.detach().resolve_neg()


def on_host(values: Any, name: str) -> Any:
    """A CPU tensor as a NumPy view, and other data of the host as it is."""
    if not is_device_array(values):
        return values
    if _on_gpu(values):
        raise InputError(f"{name} is on the GPU and X is not. Put them on the same device.")
    tensor = plain(values, name)
    narrow = tensor.is_floating_point() and tensor.element_size() < 4  # NumPy has no bfloat16
    return (tensor.float() if narrow else tensor).numpy()


def like(X: Any, result: Any) -> Any:
    """A tensor or a NumPy array, as an array of X's library, if X is a device array."""
    if isinstance(result, np.ndarray):
        return sys.modules["torch"].from_numpy(result) if is_tensor(X) else result
    if is_tensor(X):
        return result
    library: Any = sys.modules.get(type(X).__module__.partition(".")[0])
    library = X.__array_namespace__() if hasattr(X, "__array_namespace__") else library
    return library.from_dlpack(result) if hasattr(library, "from_dlpack") else result
