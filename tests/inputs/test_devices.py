"""Tensors on the CPU, and what happens without PyTorch."""

import subprocess
import sys

import numpy as np
import pytest

from gradfit import GDRegressor
from gradfit.errors import InputError
from gradfit.inputs.lookup import as_table
from gradfit.problem.settings import Settings
from tests.reference import least_squares, tame

X, y = tame()


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="tensors need PyTorch")


def test_without_pytorch_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match=r"needs PyTorch.*gradfit\[gpu\]"):
        GDRegressor(device="cuda").fit(X, y)


def test_a_fit_on_the_cpu_does_not_import_pytorch():
    script = (
        "import sys, gradfit; gradfit.GDRegressor(device='cpu').fit([[1], [2]], [3, 4]).predict([[5]]);"
        "sys.exit('torch' in sys.modules or 'triton' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_cpu_tensors_are_read_in_place_and_give_tensors(torch):
    w = np.arange(60.0)
    given = [torch.tensor(each, requires_grad=True) for each in (X, y, w)]
    rows = as_table(*given, Settings()).rows
    assert (rows.on_gpu, rows.block.x.ctypes.data) == (False, given[0].data_ptr())
    model = GDRegressor().fit(*given)
    predictions = model.predict(given[0])
    assert torch.is_tensor(predictions)
    np.testing.assert_allclose(predictions, least_squares(X, y, w))
    assert type(model.predict(X)) is np.ndarray
    assert model.score(X, *given[1:]) == model.score(X, y, w)


def test_a_type_that_numpy_lacks(torch):
    x = torch.tensor(X).bfloat16()
    np.testing.assert_allclose(GDRegressor().fit(x, y).predict(x), least_squares(x.double().numpy(), y))


def test_another_device_is_refused_by_name(torch):
    with pytest.raises(InputError, match="X is on the device 'meta'"):
        GDRegressor().fit(torch.zeros((60, 3), device="meta"), y)


def test_a_target_on_the_gpu_is_not_copied_to_the_host():
    class OnGpu:
        def __dlpack_device__(self):
            return 2, 0

    with pytest.raises(InputError, match="y is on the GPU and X is not"):
        GDRegressor().fit(X, OnGpu())
