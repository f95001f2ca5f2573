"""Which of torch's two ABIs a wheel uses, and whether its requirement on torch is true of that."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from felloe.binary import read_binary
from felloe.binary.symbol_names import demangle
from felloe.blob import FileBlob
from felloe.errors import FormatError
from felloe.findings import Finding, Severity, codes
from felloe.platforms import Platform, platform_for
from felloe.pytorch import VERSION_FILE, TorchVersion, parse_torch_version
from felloe.pytorch.projects import TORCH
from felloe.pytorch.stable_abi import (
    BUILT_IN,
    FIRST_STABLE,
    StableFunctions,
    is_cxx_interface,
    is_stable_function,
    is_stable_header,
    parse_headers,
    read_stable_functions,
)
from felloe.requirements import dependencies_by_extra, metadata_of, ranges_overlap
from felloe.sdk import Catalog
from felloe.verify.wheel_set import WheelSet
from felloe.wheel import Entry, Plan, WheelName

# Enough to cover every series that a range could be tested for.
_SERIES = [f"{major}.{minor}" for major in (1, 2, 3) for minor in range(40)]


@dataclass(frozen=True, slots=True)
class TorchSymbols:
    """Holds the symbols that a wheel takes from torch, each with the first binary that needs it."""

    cxx: dict[str, str]
    stable: dict[str, str]

    def __bool__(self) -> bool:
        return bool(self.cxx or self.stable)

    def floor(self, functions: StableFunctions) -> Version:
        """Return the oldest torch that has every stable function, of those whose release is known."""
        return max(filter(None, map(functions.first_release, self.stable)), default=FIRST_STABLE)

    def newer_than(self, release: Version, functions: StableFunctions) -> list[str]:
        """Return the stable functions that `release` lacks."""
        return sorted(name for name in self.stable if (functions.first_release(name) or release) > release)

    def undated(self, functions: StableFunctions) -> list[str]:
        """Return the stable functions whose release is not known."""
        return sorted(name for name in self.stable if functions.first_release(name) is None)

    def lacking_in(self, torch: Plan) -> dict[str, str]:
        """Return the symbols that none of the libraries of `torch` defines, each with its binary."""
        binder = platform_for(torch).binder()
        catalog = Catalog(torch.target.system, ())
        lacking = self.cxx | self.stable
        for path, binary in torch.host_binaries().items():
            if binder and catalog.framework(path.rpartition("/")[2]):
                exports = binder.read_exports(torch.entries[path].blob, binary)
                lacking = {name: user for name, user in lacking.items() if name not in exports}
        return lacking


def read_torch_symbols(plan: Plan, platform: Platform, catalog: Catalog) -> TorchSymbols:
    """Return what a wheel's binaries need from torch. A wheel that links to none of it is not read."""
    binder = platform.binder()
    binaries = plan.host_binaries()
    needed = {name.rpartition("/")[2] for binary in binaries.values() for name in binary.needed}
    if binder is None or plan.name.project == TORCH or TORCH not in map(catalog.framework, needed):
        return TorchSymbols({}, {})
    wanted: dict[str, str] = {}
    # The check of symbols reports a table that cannot be read.
    for path, binary in binaries.items():
        with suppress(FormatError):
            for symbol in binder.read_imports(plan.entries[path].blob, binary):
                if is_cxx_interface(symbol.name) or is_stable_function(symbol.name):
                    wanted.setdefault(symbol.name, path)
    # A project's own functions may have such names, or take torch's types.
    for path, binary in binaries.items():
        with suppress(FormatError):
            exports = binder.read_exports(plan.entries[path].blob, binary)
            wanted = {name: user for name, user in wanted.items() if name not in exports}
    return TorchSymbols(
        cxx={name: user for name, user in wanted.items() if is_cxx_interface(name)},
        stable={name: user for name, user in wanted.items() if is_stable_function(name)},
    )


def torch_symbols_in(files: Iterable[Path]) -> TorchSymbols:
    """Return what some loose binaries need from torch."""
    entries = {}
    for path in files:
        blob = FileBlob(path)
        with suppress(FormatError):
            entries[str(path)] = Entry(blob, binary=read_binary(blob))
    plan = Plan.new(WheelName.parse("binaries-0-py3-none-any.whl"), entries)
    return read_torch_symbols(plan, platform_for(plan), Catalog(plan.target.system, ()))


def stated_version(torch: Plan) -> TorchVersion | None:
    """Return what the `version.py` of a torch says."""
    entry = torch.entries.get(f"{TORCH}/{VERSION_FILE}")
    if entry is None:
        return None
    return parse_torch_version(entry.read().decode("utf-8", "replace"))


def stable_functions_of(torch: Plan | None) -> StableFunctions:
    """Return what a torch's own headers say of the stable ABI, or without a torch the built-in table."""
    if torch is None:
        return BUILT_IN
    version_file = torch.entries.get(f"{TORCH}/{VERSION_FILE}")
    if version_file is not None and version_file.copied_from:
        # The plan of an installed package leaves its headers out.
        return read_stable_functions(Path(version_file.copied_from).parent, str(torch.name.version))
    headers = []
    for path, entry in torch.entries.items():
        if is_stable_header(path.removeprefix(f"{TORCH}/")):
            headers.append(entry.read().decode("utf-8", "replace"))
    return StableFunctions(parse_headers(headers), str(torch.name.version))


def required_ranges(plan: Plan) -> list[SpecifierSet]:
    """Return the versions of torch that a plain install of a wheel allows: one range for each marker."""
    ranges: dict[str, SpecifierSet] = {}
    for dependency in dependencies_by_extra(metadata_of(plan))[""]:
        if dependency.project == TORCH and not dependency.url:
            ranges[dependency.marker] = ranges.get(dependency.marker, SpecifierSet()) & dependency.specifier
    everywhere = ranges.get("")
    if everywhere is None:
        return list(ranges.values())
    return [everywhere & versions for marker, versions in ranges.items() if marker] or [everywhere]


def check_torch_abi(wheel_set: WheelSet) -> Iterator[Finding]:
    """Report the wheels that accept a torch beside which their symbols will not load."""
    site, graph = wheel_set.site, wheel_set.graph
    torch = next((plan for plan in site.plans if plan.name.project == TORCH), None)
    for plan in site.wheels:
        symbols = read_torch_symbols(plan, graph.platform, graph.catalog)
        ranges = required_ranges(plan) if symbols else []
        if ranges and symbols.cxx:
            yield from _check_tied(wheel_set, plan, symbols, ranges)
        elif ranges:
            yield from _check_floor(wheel_set, plan, symbols, ranges, stable_functions_of(torch))


def _check_tied(
    wheel_set: WheelSet, plan: Plan, symbols: TorchSymbols, ranges: list[SpecifierSet]
) -> Iterator[Finding]:
    for versions in ranges:
        if sum(ranges_overlap(versions, f"=={series}.*") for series in _SERIES) > 1:
            symbol, path = min(symbols.cxx.items(), key=lambda item: len(item[0]))
            message = (
                f"it uses torch's C++ interface, such as {demangle(symbol)}, which changes with each release,"
                f" and the wheel requires {TORCH}{versions or ' of any version'}"
            )
            hint = "tie it to the torch that it was built against, with `felloe bundle --for-torch`"
            yield codes.TORCH_RANGE_WIDE.at(wheel_set.site.place(plan, path), message, hint)
            return


def _check_floor(
    wheel_set: WheelSet,
    plan: Plan,
    symbols: TorchSymbols,
    ranges: list[SpecifierSet],
    functions: StableFunctions,
) -> Iterator[Finding]:
    undated = symbols.undated(functions)
    # Against a torch that was given, the check of symbols has the last word.
    if undated and not functions.torch_version:
        heading = f"these functions of torch are not in {functions.source_of(())}, so its floor is in doubt:"
        place = wheel_set.site.place(plan, symbols.stable[undated[0]])
        yield codes.NOT_CHECKED.at(place, heading, "give a newer torch with --with", details=undated)
    floor = symbols.floor(functions)
    too_wide = next((versions for versions in ranges if ranges_overlap(versions, f"<{floor}.dev0")), None)
    if too_wide is None or len(undated) == len(symbols.stable):
        return
    oldest = next((series for series in _SERIES if ranges_overlap(too_wide, f"=={series}.*")), "0")
    names = symbols.newer_than(Version(oldest), functions)
    names.sort(key=lambda name: functions.first_release(name) or floor, reverse=True)
    heading = (
        f"the wheel requires {TORCH}{too_wide or ' of any version'}, and needs {floor} or later,"
        f" by {functions.source_of(names)}:"
    )
    details = [f"{name}  (new in {functions.first_release(name)})" for name in names]
    hint = f"require torch>={floor}, as `felloe bundle --for-torch` does"
    place = wheel_set.site.place(plan, symbols.stable[names[0]])
    # An earlier torch may have the first release's functions, with no promise that they do the same.
    severity: Severity = "error" if floor > FIRST_STABLE else "warning"
    yield codes.TORCH_FLOOR_LOW.at(place, heading, hint, details=details, severity=severity)
