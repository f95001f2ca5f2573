"""Describing how a wheel depends on torch's binary interface."""

from pathlib import Path

from felloe.binary.symbol_names import demangle
from felloe.inspect.inspection import InspectedTorchAbi
from felloe.platforms import Platform
from felloe.pytorch.given import find_given_torch
from felloe.pytorch.projects import TORCH
from felloe.pytorch.stable_abi import BUILT_IN, StableFunctions, read_stable_functions
from felloe.sdk import Catalog
from felloe.verify.torch_abi import read_torch_symbols, stable_functions_of
from felloe.wheel import Entry, Plan, Wheel


def stable_functions_at(place: str) -> StableFunctions:
    """Read the headers of the torch that `--for-torch` gives."""
    torch = find_given_torch(place, "--for-torch").torch
    if not isinstance(torch.source, Path):
        return read_stable_functions(torch.source.dist_info.parent / TORCH, str(torch.name.version))
    with Wheel(torch.source) as wheel:
        entries = {path: Entry(member) for path, member in wheel.members.items()}
        return stable_functions_of(Plan(name=wheel.name, dist_info=wheel.dist_info, entries=entries))


def describe_torch_abi(
    plan: Plan, platform: Platform, catalog: Catalog, functions: StableFunctions | None
) -> InspectedTorchAbi | None:
    """Return the ABI that a wheel uses. Without `functions`, the built-in table dates its symbols."""
    functions = functions or BUILT_IN
    symbols = read_torch_symbols(plan, platform, catalog)
    if not symbols:
        return None
    if symbols.cxx:
        return InspectedTorchAbi(abi="c++", symbols=tuple(sorted(map(demangle, symbols.cxx))))
    floor = symbols.floor(functions)
    newest = sorted(name for name in symbols.stable if functions.first_release(name) == floor)
    return InspectedTorchAbi(
        abi="stable",
        oldest_torch=str(floor),
        dated_by=functions.source_of(symbols.stable),
        symbols=tuple(newest),
        undated=tuple(symbols.undated(functions)),
    )
