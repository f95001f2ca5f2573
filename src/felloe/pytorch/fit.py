"""The torches that one build of an extension fits: as a requirement, a label and a check at import."""

from dataclasses import dataclass, replace
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from felloe.pytorch.installed import TorchVersion
from felloe.pytorch.labels import OR_LATER, format_label
from felloe.pytorch.projects import releases_with_one_abi
from felloe.pytorch.stable_abi import series_of
from felloe.sdk import Profile

_SDK_TITLES = {"cuda": "CUDA", "rocm": "ROCm"}
_BLANK = "BUILD: dict[str, Any] = {}\n"


@dataclass(frozen=True, slots=True, kw_only=True)
class TorchFit:
    """Holds the torch that an extension was built against, and how far from it the extension may go."""

    torch: TorchVersion
    # None where there is no choice of ABI.
    cxx11_abi: bool | None
    # The oldest release that has all it needs of the stable ABI. None if it uses the C++ interface.
    floor: Version | None = None
    # It has code for the GPUs of torch's own SDK.
    has_gpu_code: bool = False
    # Only a torch with the same local version will do.
    pins_label: bool = False

    def within(self, supported: SpecifierSet) -> "TorchFit":
        """Return the fit of a project that supports only these torches. It promises no older one."""
        if self.floor is None:
            return self
        floors = [self.floor]
        for bound in supported:
            if bound.operator == "==" and not bound.version.endswith(".*"):
                return replace(self, floor=None)
            if bound.operator in (">=", ">", "~=", "=="):
                floors.append(series_of(bound.version.removesuffix(".*")))
        return replace(self, floor=max(floors))

    @property
    def _releases(self) -> list[str]:
        """Return the versions that the C++ interface allows, oldest first."""
        if self.pins_label:
            return [self.torch.version]
        return [str(release) for release in releases_with_one_abi(Version(self.torch.version))]

    @property
    def versions(self) -> SpecifierSet:
        """Return the range of torch to require."""
        if self.floor is not None:
            # 2.11.0a0, which a vendor's container may have, comes before 2.11.
            is_early = Version(self.torch.version) < self.floor
            return SpecifierSet(f">={Version(self.torch.version).public if is_early else self.floor}")
        if len(self._releases) == 1:
            return SpecifierSet(f"=={self._releases[0]}")
        return SpecifierSet(f">={self._releases[0]},<={self._releases[-1]}")

    def label(self, profile: Profile | None, sdk_version: str | None) -> str:
        """Return the local version, such as `cu130torch2.14.1` or `torch2.10andhigher`."""
        if self.floor is not None:
            return format_label(profile, sdk_version, f"{self.floor}{OR_LATER}")
        return format_label(profile, sdk_version, Version(self.torch.version).public)

    def loader_source(self, package: str) -> str:
        """Return the text of the module that refuses any other torch."""
        is_stable = self.floor is not None
        facts: dict[str, object] = {
            "package": package,
            "torch": [] if is_stable else self._releases,
            "oldest_torch": self.floor.release if self.floor else None,
            "cxx11_abi": None if is_stable else self.cxx11_abi,
            "gpu_sdk": _SDK_TITLES.get(self.torch.sdk_name or "") if self.has_gpu_code else None,
            "gpu_sdk_version": self.torch.sdk_version,
        }
        return with_build_facts(Path(__file__).with_name("torch_loader.py"), facts)


def with_build_facts(module: Path, facts: dict[str, object]) -> str:
    """Return the text of a module that is copied into a wheel, with its `BUILD` filled in."""
    entries = "".join(f"    {key!r}: {value!r},\n" for key, value in facts.items())
    return module.read_text(encoding="utf-8").replace(_BLANK, _BLANK.replace("{}", f"{{\n{entries}}}"))
