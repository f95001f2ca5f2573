"""Makes torch tell a build script that there is a GPU. `felloe build --assume-gpu` copies it into the build.

It runs in the cell's Python, so it uses nothing of felloe's.
"""

import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from typing import Any


class _AfterTorch:
    """Lets torch load as usual, and then changes its answers."""

    def __init__(self, capability: tuple[int, ...]) -> None:
        self._capability = capability

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name != "torch":
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        loader: Any = spec and spec.loader
        load = loader.exec_module

        def load_and_change(torch: Any) -> None:
            load(torch)
            torch.cuda.is_available = lambda: True
            torch.cuda.device_count = lambda: 1
            torch.cuda.current_device = lambda: 0
            torch.cuda.get_device_capability = lambda device=None: self._capability

        loader.exec_module = load_and_change
        return spec


if os.environ.get("FELLOE_ASSUMED_GPU"):
    sys.meta_path.insert(0, _AfterTorch(tuple(map(int, os.environ["FELLOE_ASSUMED_GPU"].split(".")))))
