"""Where data is, and whether it can go to a GPU. PyTorch is imported only for data that needs one."""

import importlib
import os
import sys
from types import ModuleType
from typing import Any

from gradfit.errors import InputError
from gradfit.inputs.precision import DOUBLE

_DLPACK_GPUS = (2, 13)  # DLPack's codes for CUDA, and for CUDA's managed memory


def is_tensor(values: object) -> bool:
    return isinstance(values, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_on_gpu(values: Any) -> bool:
    """Whether the values are a PyTorch tensor, or another library's array, in a GPU's memory."""
    if is_tensor(values):
        return bool(values.is_cuda)
    if not hasattr(type(values), "__dlpack_device__"):
        return False
    try:
        return values.__dlpack_device__()[0] in _DLPACK_GPUS
    except (TypeError, BufferError):  # Arrow has DLPack only for numbers with none missing
        return False


def wants_gpu(device: object) -> bool:
    return str(device).startswith("cuda")


def is_read_by_gpu(X: object, device: object) -> bool:
    """Whether the GPU's kernels read X where it is. Under Triton's interpreter, that goes for CPU tensors."""
    if is_on_gpu(X):
        return True
    interpreted = is_tensor(X) and wants_gpu(device) and _interpreting()
    return interpreted and not sys.modules["torch"].cuda.is_available()


def require_gpu(device: object) -> None:
    """Raise an error that says what "cuda" or "cuda:N" lacks, if anything."""
    torch = _dependency("torch", "PyTorch")
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if not count and _interpreting():
        count = 1
    if not count:
        if torch.version.cuda:
            cause = "Check the driver and CUDA_VISIBLE_DEVICES"
        else:
            cause = "This PyTorch is built for the CPU alone: install a CUDA build, as the gpu extra does"
        raise InputError(f"There is no CUDA device for device={str(device)!r}. {cause}, or use device='cpu'.")
    if str(device) not in ("cuda", *(f"cuda:{index}" for index in range(count))):
        raise InputError(f"There is no device {str(device)!r}: the GPUs go up to 'cuda:{count - 1}'.")
    _dependency("triton", "Triton")


def _interpreting() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


def _dependency(module: str, name: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"The GPU needs {name}, which cannot be imported ({error}). Install the gpu extra, on Linux: "
            "pip install 'gradfit[gpu]'. Or pass data on the host, with device='cpu'."
        ) from None


def plain_tensor(tensor: Any, name: str) -> Any:
    """Return a dense tensor of real numbers in the same memory, cut loose from autograd."""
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


def tensor_epsilon(tensor: Any) -> float:
    """Return the machine epsilon of a tensor's type, or float64's if it holds integers."""
    return float(sys.modules["torch"].finfo(tensor.dtype).eps) if tensor.is_floating_point() else DOUBLE


def on_host(values: Any, name: str) -> Any:
    """Return a CPU tensor as a NumPy view, and other data of the host as it is."""
    if is_on_gpu(values):
        raise InputError(f"{name} is on the GPU and X is not. Put them on the same device.")
    if not is_tensor(values):
        return values
    tensor = plain_tensor(values, name)
    if tensor.is_floating_point() and tensor.element_size() < 4:  # NumPy has no bfloat16
        tensor = tensor.float()
    return tensor.numpy()
