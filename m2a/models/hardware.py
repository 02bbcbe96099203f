"""Choosing the device and the precision, and how tensors suit the device."""

import ctypes
import os
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import joblib
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from m2a.errors import ModelError

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16}
RUNTIMES = ("auto", "torch", "openvino")


@dataclass(frozen=True)
class Hardware:
    """Where and how a model is to run."""

    device: torch.device
    precision: str
    runtime: str  # still `auto`, since that depends on the model

    @classmethod
    def choose(cls, device: str, precision: str, runtime: str) -> Self:
        chosen = choose_device(device)
        if runtime not in RUNTIMES:
            raise ModelError(f"runtime must be one of {', '.join(RUNTIMES)}, not {runtime!r}")
        if runtime == "openvino" and chosen.type != "cpu":
            raise ModelError(f"openvino runs on the CPU, and the device is {chosen}; choose cpu")
        return cls(chosen, choose_precision(chosen, precision), runtime)


def choose_device(wish: str = "auto") -> torch.device:
    if wish == "auto":
        apple = torch.backends.mps.is_available()
        wish = "cuda" if torch.cuda.is_available() else "mps" if apple else "cpu"
    try:
        return torch.zeros(1, device=wish).device
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:  # it varies by build
        reason = str(error).splitlines()[0]
        raise ModelError(f"can't use device {wish!r}; try auto or cpu ({reason})") from error


def choose_precision(device: torch.device, wish: str = "auto") -> str:
    """bf16 only where the hardware computes in it: emulated, it is slower than fp32."""
    if wish in list(PRECISIONS):
        return wish
    if wish == "int8":
        if not has_onednn(device):
            raise ModelError("int8 needs an x86 CPU with AVX2 as the device; try auto")
        return wish
    if wish != "auto":
        raise ModelError(f"precision must be auto, bf16, fp32 or int8, not {wish!r}")
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    return "bf16" if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else "fp32"


def float_precision(device: torch.device, precision: str) -> str:
    """int8 covers only matrix products and convolutions. This is the precision of the rest."""
    return choose_precision(device) if precision == "int8" else precision


def has_onednn(device: torch.device) -> bool:
    x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return device.type == "cpu" and x86 and bool(torch.backends.mkldnn.is_available())


def usable_cores() -> int:
    """Within a container's limit, and within OMP_NUM_THREADS, which torch follows too."""
    cores, asked = joblib.cpu_count(only_physical_cores=True), os.environ.get("OMP_NUM_THREADS", "")
    return int(min(cores, int(asked)) if asked.isdigit() and int(asked) else cores)


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """For the work beside another runtime, whose cores torch's idle threads would spin on."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def to_host(*tensors: Tensor) -> list[Tensor]:
    """Tensors of one type, in one transfer, since the host waits for the device at each."""
    parts = torch.cat([t.flatten() for t in tensors]).cpu().split([t.numel() for t in tensors])
    return [part.view(like.shape) for part, like in zip(parts, tensors, strict=True)]


def in_bf16(device: torch.device, forward: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
    """One part of a network, which hands its results on in fp32."""
    with torch.autocast(device.type, torch.bfloat16):
        results = forward(*inputs, **options)
    return tree_map_only(Tensor, lambda t: t.float() if t.is_floating_point() else t, results)


def copies_without_blocking(device: torch.device) -> bool:
    """Apple's GPU may read such a copy's source after it has been freed (pytorch issue 139550)."""
    return device.type == "cuda"


def image_layout(device: torch.device) -> torch.memory_format:
    """oneDNN and cuDNN convolve fastest with channels last.

    On Apple's GPU, BatchNorm's gradients are wrong in that layout (pytorch issue 175189).
    """
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def keep_freed_memory() -> None:
    """Have glibc reuse activations' memory, rather than return it and fault it in at each pass.

    It affects the whole process, so the commands call it and the library doesn't.
    """
    if platform.libc_ver()[0] == "glibc":
        m_trim_threshold, m_mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(m_mmap_threshold, 32 << 20)  # the most that glibc accepts
        libc.mallopt(m_trim_threshold, 1 << 30)


def limit_heaps() -> None:
    """One for each core, not glibc's eight. As threads come and go, each would grow in turn."""
    if platform.libc_ver()[0] == "glibc":
        m_arena_max = -8
        ctypes.CDLL(None).mallopt(m_arena_max, max(2, usable_cores()))


def return_freed_memory() -> None:
    """What `keep_freed_memory` has kept, for when a model or a camera has gone."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
