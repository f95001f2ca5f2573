"""Reading what a request names: its sources, its torch and its SDK, and whether its folders may move."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from felloe.errors import Error, SettingsError
from felloe.includes import scan_includes
from felloe.jit.building import flags
from felloe.jit.cache import Record
from felloe.jit.cache.recording import Recorder
from felloe.jit.cppimport import LANGUAGES
from felloe.jit.cppimport.blocks import MainFile
from felloe.jit.errors import missing_file
from felloe.jit.inputs import Inputs
from felloe.jit.request import JitRequest
from felloe.jit.sources import MOST_HEADERS, Needs, SourceFile, encode, needs_of, read_source
from felloe.jit.torch import ExtensionRequest

# Code that needs neither torch nor an SDK is spared the import of the profiles.
if TYPE_CHECKING:
    from felloe.jit.building.sdk import SdkSetup
    from felloe.pytorch import TorchBuild
    from felloe.sdk import Sdk

_HEADERS = (".h", ".hh", ".hpp", ".hxx")

# The HIP text of one source and of the project's headers that it includes, by their paths.
Translation = dict[str, str]

_USES_OWN_PATH = re.compile(r"__FILE__|__BASE_FILE__|__builtin_FILE|source_location")
_COMPUTED_INCLUDE = re.compile(r"^[ \t]*#[ \t]*include[ \t]+\w", re.MULTILINE)


class JitProject(NamedTuple):
    """All that is known of a request before a compiler is chosen."""

    request: JitRequest
    # The main source is the last.
    sources: list[SourceFile]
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
        return list(chain.from_iterable(self.translations.values()))


def read_project(inputs: Recorder) -> JitProject:
    """Read the project of the call that `inputs` is for, and note everything that was looked at."""
    request = inputs.request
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
        from felloe.jit.building.sdk import set_up_sdk

        sdk = set_up_sdk(spec, torch, inputs)
    translations = {}
    if torch is not None and sdk is not None and torch.sdk_name == sdk.name == "rocm":
        translations = _translate_sources(sources, lists["include_dirs"], torch, inputs)
    warnings = list(main.warnings)
    if sdk is not None and sdk.found.mismatch is not None:
        warnings.append(f"{sdk.found.mismatch}; the process will hold two versions of its libraries")
    return JitProject(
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


def _main_file(request: JitRequest, inputs: Recorder) -> MainFile:
    if isinstance(request, ExtensionRequest):
        # torch knows nothing of cppimport's blocks.
        source = _source(request, request.source)
        return MainFile(source, {}, is_cppimport=False, wants_pybind11=False, varies=False, warnings=[])
    main = inputs.fact_source.main_file()
    if main.varies:
        inputs.add_fact("block")
    return main


def _other_sources(request: JitRequest, paths: list[str]) -> list[SourceFile]:
    sources = []
    seen = {os.path.realpath(request.source)}
    for path in paths:
        if os.path.realpath(path) not in seen:
            seen.add(os.path.realpath(path))
            sources.append(_source(request, path))
    return sources


def _source(request: JitRequest, path: str) -> SourceFile:
    if isinstance(request, ExtensionRequest) and path in request.texts:
        return SourceFile(path, None, request.texts[path], encode(request.texts[path]))
    if not os.path.isfile(path):
        raise missing_file(path, "sources")
    return read_source(path)


def _find_torch(request: JitRequest, inputs: Recorder) -> TorchBuild:
    from felloe.pytorch import find_torch

    folder = inputs.add_fact("package", "torch")
    if folder is None:
        hint = "install it"
        if not isinstance(request, ExtensionRequest):
            hint += ", or pass torch=False"
        raise Error(f"{request.source} needs torch, and none is installed", hint)
    torch = find_torch(Path(folder))
    for path in torch.described_by:
        inputs.add_file(str(path))
    return torch


def _choose_sdk(
    request: JitRequest, sources: list[SourceFile], needs: Needs, torch: TorchBuild | None
) -> str | Sdk | None:
    """Return the SDK that was named, or else the one that the sources call for."""
    if request.sdk is not None:
        return request.sdk
    for source in sources:
        suffix = os.path.splitext(source.path)[1]
        if suffix not in LANGUAGES:
            from felloe.sdk.building import profile_for_source

            profile = profile_for_source(suffix, torch)
            if profile is None:
                raise unknown_language(source.path)
            return profile.name
    torchs_sdk = None
    if torch is not None and torch.sdk_name in ("cuda", "rocm"):
        torchs_sdk = torch.sdk_name
    if isinstance(request, ExtensionRequest) and request.with_gpu:
        return torchs_sdk or "cuda"
    return torchs_sdk if needs.torch_gpu else None


def unknown_language(path: str) -> Error:
    """Return the error for a source that no compiler of this build takes."""
    from felloe.sdk.building import profile_for_source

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


def _translate_sources(
    sources: Sequence[SourceFile], include_dirs: Sequence[str], torch: TorchBuild, inputs: Recorder
) -> dict[str, Translation]:
    """Return the translation of each source, by its path. Nothing is written beside the originals."""
    from felloe.pytorch import translate_to_hip

    originals = {source.path: source.text for source in sources}

    def read(path: str) -> str:
        if path not in originals:
            header = read_source(path)
            inputs.files[path] = None, header.digest
            originals[path] = header.text
        return originals[path]

    files_of = {}
    for source in sources:
        scan = scan_includes({source.path: source.text}, include_dirs, read)
        files_of[source.path] = list(scan.texts)
        inputs.add_search(set(map(os.path.dirname, scan.absent)), set(map(os.path.basename, scan.absent)))
    for path in sorted(torch.hipify_dir.glob("*.py")):
        inputs.add_file(str(path))
    translated = translate_to_hip(torch, originals)
    translations = {}
    for source_path, paths in files_of.items():
        translations[source_path] = {path: translated[path] for path in paths}
    return translations


def folders_to_hide(project: JitProject) -> list[str]:
    """Return the folders to leave out of `__FILE__`, where torch's macros would embed them in the code."""
    if _may_use_own_path(project):
        return []
    # The flag cannot carry "=".
    return [folder for folder in project.request.movable_folders if "=" not in folder]


def _may_use_own_path(project: JitProject) -> bool:
    """Return whether the project's own code could ask for a path, and so must get the true one.

    A macro in one folder gives the path of a file in another, so all of the project counts.
    """
    given = flags.expanded([*project.lists["extra_compile_args"], *project.lists["extra_device_args"]])
    texts = project.needs.texts
    if any(map(_USES_OWN_PATH.search, [*given, *texts.values()])):
        return True
    # These bring in headers that have not been looked at.
    if len(texts) >= MOST_HEADERS or flags.forced_includes(given):
        return True
    return any(map(_COMPUTED_INCLUDE.search, texts.values()))


def pinned_folders(project: JitProject, objects: Sequence[Record], inputs: Inputs) -> list[str]:
    """Return the folders for which another with the same files would not give the same library.

    A folder may move if it entered the build only as the place of sources and as an include folder.
    """
    movable = project.request.movable_folders
    if not movable:
        return []
    for path in project.translated_files:
        # These paths were resolved by us, so a ".." in them no longer shows.
        if not any(_is_within(path, folder) for folder in movable):
            return movable
    lists = project.lists
    given = [*lists["extra_compile_args"], *lists["extra_device_args"], *lists["extra_link_args"]]
    fact_words = [f"{subject} {value}" for (_, subject), value in inputs.facts.items()]
    mentions = "\n".join([*flags.expanded(given), *fact_words, *project.needs.texts.values()])
    searched: set[str] = set()
    for record in objects:
        searched.update(map(os.path.abspath, record.notes.get("include_dirs", ())))
    own = {*lists["include_dirs"], *(os.path.dirname(source.path) for source in project.sources)}
    others = searched - {os.path.abspath(folder) for folder in own}
    hidden = folders_to_hide(project)
    pinned = []
    for folder in movable:
        is_reached_otherwise = any(_is_within(folder, other) or _is_within(other, folder) for other in others)
        if folder not in hidden or folder in mentions or is_reached_otherwise:
            pinned.append(folder)
    return pinned


def _is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(os.path.join(folder, ""))
