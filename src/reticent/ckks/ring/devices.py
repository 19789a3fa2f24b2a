"""Where the kernels run."""

from importlib.util import find_spec
from typing import Literal

from reticent.ckks.errors import ParameterError
from reticent.ckks.ring.backend import Backend
from reticent.ckks.ring.cpu import CpuBackend

Device = Literal["cpu", "cuda"]


def best_device(memory: int = 0) -> Device:
    """The GPU, if CuPy is installed and sees one with so many bytes to spare."""
    if find_spec("cupy") is None:
        return "cpu"
    from reticent.ckks.ring.cuda import spare_bytes

    return "cuda" if spare_bytes() > memory else "cpu"


def backend_of(device: Device) -> Backend:
    if device == "cpu":
        return CpuBackend()
    if device != "cuda":
        raise ParameterError('The device must be "cpu" or "cuda".')
    if best_device() != "cuda":
        raise ParameterError("The device 'cuda' needs an NVIDIA GPU, and CuPy (the extra 'cuda').")
    from reticent.ckks.ring.cuda import CudaBackend

    return CudaBackend()
