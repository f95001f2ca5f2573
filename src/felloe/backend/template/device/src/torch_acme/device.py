"""The module that torch knows as `torch.acme`."""

import contextlib

import torch

from . import _C

_initialized = False


def device_count() -> int:
    return _C.device_count()


def is_available() -> bool:
    return device_count() > 0


def is_initialized() -> bool:
    return _initialized


def _lazy_init() -> None:
    """Torch calls this before it first puts a tensor on the device. A missing device is reported here."""
    global _initialized
    if not _initialized:
        _C.init()
        _initialized = True


def current_device() -> int:
    return 0


def device(index: torch.device | int | None) -> contextlib.AbstractContextManager[None]:
    """Make a device the current one within a `with` block. There is only one."""
    return contextlib.nullcontext()


def synchronize(index: torch.device | int | None = None) -> None:
    """Wait for the device. Every kernel has finished when it returns."""


# Random ops fall back to the CPU, and so share its generator.
def manual_seed_all(seed: int) -> None:
    torch.default_generator.manual_seed(seed)


def get_rng_state(index: torch.device | int | None = None) -> torch.Tensor:
    return torch.get_rng_state()


def set_rng_state(state: torch.Tensor, index: torch.device | int | None = None) -> None:
    torch.set_rng_state(state)


def get_amp_supported_dtype() -> list[torch.dtype]:
    """The types that `torch.autocast` may compute in. csrc/autocast.cpp says which ops do."""
    return [torch.float16, torch.bfloat16]


def _is_in_bad_fork() -> bool:
    return False


def __getattr__(name: str) -> object:
    """Give Inductor its classes when it first asks. Importing it any sooner would slow `import torch`."""
    if name in ("Scheduling", "PythonWrapperCodegen", "CppWrapperCodegen", "WrapperFxCodegen"):
        from . import inductor

        return getattr(inductor, name)
    raise AttributeError(f"module 'torch.acme' has no attribute {name!r}")
