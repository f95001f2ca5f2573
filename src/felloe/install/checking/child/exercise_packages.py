"""Runs in the target interpreter, and uses the installed packages.

Arguments: the plan as JSON, and the file to write. Each step is noted as it begins and as it ends,
so that a crash in native code can be put down to its step.
"""

from __future__ import annotations

import faulthandler
import importlib
import json
import os
import sys
import traceback
from collections.abc import Callable
from typing import Any


def import_module(name: str) -> dict[str, Any]:
    """Import a module, and return its version and its file."""
    module = importlib.import_module(name)
    return {"version": str(getattr(module, "__version__", "")), "file": str(getattr(module, "__file__", ""))}


def describe_build() -> dict[str, Any]:
    """Return what is set in `torch.version`."""
    version = sys.modules["torch"].version
    values = {name: getattr(version, name) for name in dir(version) if not name.startswith("_")}
    return {name: str(value) for name, value in values.items() if value and isinstance(value, (str, int))}


def run_compiled_op() -> dict[str, Any]:
    """Call one of torchvision's compiled operators, which fails if it was built for another torch."""
    torch, torchvision = sys.modules["torch"], sys.modules["torchvision"]
    boxes = torch.tensor([[0.0, 0.0, 4.0, 4.0], [0.0, 0.0, 4.0, 3.9], [8.0, 8.0, 9.0, 9.0]])
    kept = torchvision.ops.nms(boxes, torch.tensor([0.9, 0.8, 0.7]), 0.5).tolist()
    if kept != [0, 2]:
        raise ArithmeticError(f"torchvision.ops.nms kept the boxes {kept}, and not [0, 2]")
    return {}


def run_kernel(kind: str, targets: list[str]) -> dict[str, Any]:
    """Compute on each GPU of `targets` through `torch.<kind>`, and return the devices that were used."""
    torch = sys.modules["torch"]
    if not kind and hasattr(torch, "accelerator"):
        kind = getattr(torch.accelerator.current_accelerator(), "type", "")
    driver = getattr(torch, kind, None)
    if driver is None or not driver.is_available():
        return {"devices": []}
    numbers = [0]
    if targets and hasattr(driver, "get_device_properties"):
        # An integrated GPU may come first, and no kernels were installed for it.
        described = [str(driver.get_device_properties(each)) for each in range(driver.device_count())]
        numbers = [at for at, text in enumerate(described) if any(each in text for each in targets)] or [0]
    for number in numbers:
        # The product goes through the SDK's BLAS, whose kernels come in another package than torch's own.
        ones = torch.ones(8, 8, device=f"{kind}:{number}")
        total = ((ones + ones) @ ones).sum().item()
        if total != 1024:
            raise ArithmeticError(f"a sum on {kind}:{number} came to {total}, and not 1024")
    return {"devices": [f"{kind}:{number}" for number in numbers]}


def main(plan_text: str, output: str) -> None:
    """Run the steps of the plan, and write each one's start and outcome to `output`."""
    plan = json.loads(plan_text)
    faulthandler.enable()
    with open(output, "w", encoding="utf-8", buffering=1) as file:

        def step(name: str, action: Callable[..., dict[str, Any]], *arguments: object) -> bool:
            file.write(json.dumps({"step": name}) + "\n")
            try:
                outcome: dict[str, Any] = {"result": action(*arguments)}
            except (Exception, SystemExit) as error:
                outcome = {"error": "".join(traceback.format_exception_only(type(error), error)).strip()}
            file.write(json.dumps({"step": name, **outcome}) + "\n")
            return "result" in outcome

        imported = {name for name in plan["modules"] if step(f"import {name}", import_module, name)}
        if "torch" in imported:
            step("build", describe_build)
            if "torchvision" in imported:
                step("op", run_compiled_op)
            step("kernel", run_kernel, plan["device"], plan["targets"])
    # Some runtimes hang or crash while the interpreter shuts down, which is not what is being checked.
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
