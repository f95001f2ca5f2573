"""Reading what a request names: its sources, its torch and its SDK."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from felloe.errors import Error, SettingsError
from felloe.jit import flags
from felloe.jit.block import MainFile
from felloe.jit.errors import missing_file
from felloe.jit.extension import ExtensionRequest
from felloe.jit.folders import LANGUAGES
from felloe.jit.includes import Needs, needs_of
from felloe.jit.recorder import Recorder
from felloe.jit.request import Request
from felloe.jit.sources import Source, encode, read_source

# Code that needs neither torch nor an SDK is spared the import of the profiles.
if TYPE_CHECKING:
    from felloe.jit.sdk_setup import SdkSetup
    from felloe.jit.translation import Translation
    from felloe.pytorch import TorchBuild
    from felloe.sdk import Sdk

_HEADERS = (".h", ".hh", ".hpp", ".hxx")


class Project(NamedTuple):
    """All that is known of a request before a compiler is chosen."""

    request: Request
    # The main source is the last.
    sources: list[Source]
    # The options that are lists, with those of the main source's blocks first.
    lists: dict[str, list[str]]
    # Those `dependencies` that any source could embed. Which sources read a header, the compiler reports.
    data_files: list[str]
    needs: Needs
    is_cppimport: bool
    wants_pybind11: bool
    torch: TorchBuild | None
    sdk: SdkSetup | None
    # By the path of each source, if they are translated to HIP.
    translations: dict[str, Translation]
    warnings: list[str]

    @property
    def extension(self) -> ExtensionRequest | None:
        """The request, if it follows torch's conventions."""
        return self.request if isinstance(self.request, ExtensionRequest) else None

    @property
    def translated_files(self) -> list[str]:
        """The sources and headers that were translated to HIP."""
        return [path for translation in self.translations.values() for path in translation]


def read_project(inputs: Recorder) -> Project:
    """Read the project of the call that `inputs` is for, and note everything that was looked at."""
    request = inputs.source.request
    main = _main_file(request, inputs)
    lists = {key: [*main.lists.get(key, ()), *given] for key, given in request.lists.items()}
    for path in lists["dependencies"]:
        if inputs.add_file(path) is None:
            raise missing_file(path, "dependencies")
    sources = [*_other_sources(request, lists["sources"]), main.source]
    for source in sources:
        if source.digest is not None:
            inputs.files[source.path] = None, source.digest
    include_dirs = [
        *lists["include_dirs"],
        *flags.values_of(flags.INCLUDE_OPTIONS, flags.expanded(lists["extra_compile_args"])),
        *flags.values_of(flags.INCLUDE_OPTIONS, lists["extra_device_args"]),
    ]
    needs = needs_of({source.path: source.text for source in sources}, include_dirs)
    uses_torch = needs.torch if request.torch is None else request.torch
    torch = _find_torch(request, inputs) if uses_torch else None
    spec = _choose_sdk(request, sources, needs, torch)
    sdk = None
    if spec is not None:
        from felloe.jit.sdk_setup import set_up_sdk

        sdk = set_up_sdk(spec, torch, inputs)
    translations = {}
    if torch is not None and sdk is not None and torch.sdk_name == sdk.name == "rocm":
        from felloe.jit.translation import translate_sources

        translations = translate_sources(sources, lists["include_dirs"], torch, inputs)
    warnings = list(main.warnings)
    if sdk is not None and sdk.found.mismatch is not None:
        warnings.append(f"{sdk.found.mismatch}; the process will hold two versions of its libraries")
    return Project(
        request=request,
        sources=sources,
        lists=lists,
        data_files=[path for path in lists["dependencies"] if not path.endswith(_HEADERS)],
        needs=needs,
        is_cppimport=main.is_cppimport,
        wants_pybind11=main.wants_pybind11,
        torch=torch,
        sdk=sdk,
        translations=translations,
        warnings=warnings,
    )


def _main_file(request: Request, inputs: Recorder) -> MainFile:
    if isinstance(request, ExtensionRequest):
        # torch knows nothing of cppimport's blocks.
        source = _source(request, request.source)
        return MainFile(source, {}, is_cppimport=False, wants_pybind11=False, varies=False, warnings=[])
    main = inputs.source.main_file()
    if main.varies:
        inputs.add_fact("block")
    return main


def _other_sources(request: Request, paths: list[str]) -> list[Source]:
    sources = []
    seen = {os.path.realpath(request.source)}
    for path in paths:
        if os.path.realpath(path) not in seen:
            seen.add(os.path.realpath(path))
            sources.append(_source(request, path))
    return sources


def _source(request: Request, path: str) -> Source:
    if isinstance(request, ExtensionRequest) and path in request.texts:
        return Source(path, None, request.texts[path], encode(request.texts[path]))
    if not os.path.isfile(path):
        raise missing_file(path, "sources")
    return read_source(path)


def _find_torch(request: Request, inputs: Recorder) -> TorchBuild:
    from felloe.pytorch import find_torch

    folder = inputs.add_fact("package", "torch")
    if folder is None:
        hint = "install it" if isinstance(request, ExtensionRequest) else "install it, or pass torch=False"
        raise Error(f"{request.source} needs torch, and none is installed", hint)
    torch = find_torch(Path(folder))
    for path in torch.described_by:
        inputs.add_file(str(path))
    return torch


def _choose_sdk(
    request: Request, sources: list[Source], needs: Needs, torch: TorchBuild | None
) -> str | Sdk | None:
    """Return the SDK that was named, or else the one that the sources call for."""
    if request.sdk is not None:
        return request.sdk
    for source in sources:
        suffix = os.path.splitext(source.path)[1]
        if suffix not in LANGUAGES:
            from felloe.sdk import profile_for_source

            profile = profile_for_source(suffix, torch)
            if profile is None:
                raise unknown_language(source.path)
            return profile.name
    torchs_sdk = torch.sdk_name if torch is not None and torch.sdk_name in ("cuda", "rocm") else None
    if isinstance(request, ExtensionRequest) and request.with_gpu:
        return torchs_sdk or "cuda"
    return torchs_sdk if needs.torch_gpu else None


def unknown_language(path: str) -> Error:
    """Return the error for a source that no compiler of this build takes."""
    from felloe.sdk import profile_for_source

    profile = profile_for_source(os.path.splitext(path)[1])
    if profile is not None:
        return SettingsError(
            f"{path} needs the device compiler of {profile.label}, and this build uses another SDK",
            f"pass sdk={profile.name!r}",
        )
    return SettingsError(
        f"cannot tell what language {path} is in",
        f"a source ends in {', '.join(LANGUAGES)}, .cu or .hip; objects and libraries are link flags",
    )
