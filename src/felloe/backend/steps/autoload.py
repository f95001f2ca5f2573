"""Registers a device backend with torch. `import torch` calls `autoload`, so nothing here may raise.

felloe copies this file into the wheel, with the facts of the build filled in. It does not import felloe.
"""

import atexit
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

BUILD: dict[str, Any] = {}

_started = False


def autoload() -> None:
    """Make the device known to torch, once. If it cannot work, its first use will say why."""
    global _started
    # If the package was imported first, this import comes back here through the entry point.
    import torch

    if _started:
        return
    _started = True
    try:
        _register(torch)
    except Exception as error:
        import logging

        # Without its name registered, no later use of the device would reach this package.
        logging.getLogger(BUILD["package"]).warning("%s was not loaded: %s", BUILD["package"], error)
        if not hasattr(torch, BUILD["device"]):
            setattr(torch, BUILD["device"], _Unavailable(error))


def _register(torch: Any) -> None:
    global _started
    device = BUILD["device"]
    holder = torch._C._get_privateuse1_backend_name()
    if holder not in ("privateuseone", device):
        raise RuntimeError(f"torch has room for one out-of-tree device, and {holder!r} has taken it")
    torch.utils.rename_privateuse1_backend(device)
    try:
        # Checked first: libraries built for another torch can crash the process as they load.
        _check_torch(torch)
        module = import_module(BUILD["device_module"])
    except Exception as error:
        module = _Unavailable(error)
        # The package's own `import torch` brought us here too early. Its call of autoload() is to come.
        if "partially initialized" in str(error):
            _started = False
    if isinstance(getattr(torch, device, None), _Unavailable):
        delattr(torch, device)
        del sys.modules[f"torch.{device}"]
    if not hasattr(torch, device):
        torch._register_device_module(device, module)
    if not hasattr(torch.Tensor, device):
        torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
    if not isinstance(module, _Unavailable):
        atexit.register(_wait_for_autograd, torch)


def _wait_for_autograd(torch: Any) -> None:
    """Keep the process from aborting as it exits.

    backward() returns before autograd's device thread lets go of the finished task, which holds a Python
    object. If the interpreter is shutting down by then, the thread is killed as it asks for the GIL, in
    a C++ destructor. The thread takes tasks in order, so this sends it one that holds no Python object.
    """
    with suppress(Exception):
        if not getattr(torch, BUILD["device"]).is_initialized() or not _autograd_has_threads():
            return
        leaf = torch.empty(1, device=BUILD["device"], requires_grad=True)
        gradient = torch.empty(1, device=BUILD["device"])
        # Not leaf.backward(): that is what puts the caller's `contextvars` context into the task.
        torch.autograd.Variable._execution_engine.run_backward(
            (leaf,), (gradient,), False, False, (), allow_unreachable=True, accumulate_grad=True
        )


def _autograd_has_threads() -> bool:
    for name in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):
            if name.read_bytes().startswith(b"pt_autograd"):
                return True
    return False


def _check_torch(torch: Any) -> None:
    found, needed = str(torch.__version__), BUILD["torch"]
    if needed not in (found, found.partition("+")[0]):
        raise RuntimeError(
            f"it was built for torch {needed}, but this is torch {found}\n"
            f"hint: install torch=={needed}, or the {BUILD['package']} that was built for {found}"
        )
    if getattr(torch._C, "_GLIBCXX_USE_CXX11_ABI", True) != BUILD["cxx11_abi"]:
        raise RuntimeError(
            f"it was built with _GLIBCXX_USE_CXX11_ABI={BUILD['cxx11_abi']:d}, and this torch was not\n"
            f"hint: build {BUILD['package']} against this torch"
        )


class _Unavailable(ModuleType):
    """Stands in for `torch.<device>`. It answers what CPU programs ask, and refuses any real use."""

    def __init__(self, cause: Exception) -> None:
        super().__init__(f"torch.{BUILD['device']}")
        self._cause = cause
        self._message = f"the {BUILD['device']} device cannot be used, as {BUILD['package']} did not load: "
        self._message += str(cause) if type(cause) is RuntimeError else f"{type(cause).__name__}: {cause}"
        if BUILD["sdk"] and any(sign in str(cause) for sign in (".so", "symbol")):
            self._message += f"\nhint: it needs {BUILD['sdk']}; put its libraries on LD_LIBRARY_PATH"

    def is_available(self) -> bool:
        return False

    def is_initialized(self) -> bool:
        return False

    def device_count(self) -> int:
        return 0

    def _is_in_bad_fork(self) -> bool:
        return False

    def manual_seed_all(self, seed: int) -> None:
        pass

    def _lazy_init(self, *args: object) -> NoReturn:
        """Torch calls this before it puts a tensor on the device."""
        raise RuntimeError(self._message) from self._cause

    init = _lazy_init

    def __getattr__(self, name: str) -> NoReturn:
        # An AttributeError, since torch probes device modules with hasattr.
        raise AttributeError(self._message) from self._cause
