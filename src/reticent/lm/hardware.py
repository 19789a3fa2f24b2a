"""What the machine offers: a device, its free memory, and fast bfloat16."""

import os

import torch

from reticent.errors import InputError
from reticent.memory import main_memory


def default_device() -> torch.device:
    """Plain "cuda" stands for all the GPUs."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda" if (index := _own_gpu()) is None else f"cuda:{index}")


def _own_gpu() -> int | None:
    """Several ranks on one machine take a GPU each."""
    if int(os.environ.get("LOCAL_WORLD_SIZE", 1)) == 1:
        return None
    return int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count()


def free_memory(device: torch.device) -> int:
    """Bytes that a model could take; on CUDA, over all the GPUs that it may be spread on."""
    if device.type != "cuda":
        return main_memory().free
    return sum(
        torch.cuda.mem_get_info(index)[0]
        + torch.cuda.memory_reserved(index)
        - torch.cuda.memory_allocated(index)
        for index in range(torch.cuda.device_count())
        if _own_gpu() in (None, index)
    )


def require_memory(needed: int, device: torch.device, purpose: str) -> None:
    if needed > (free := free_memory(device)):
        raise InputError(
            f"{purpose} needs about {needed / 2**30:.1f} GiB of {device.type} memory, and "
            f"{free / 2**30:.1f} GiB are free. Free some, or use a larger machine."
        )


def has_fast_bfloat16(device: torch.device) -> bool:
    """Without instructions for it, bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
