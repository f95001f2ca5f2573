"""From a project to the command of each compile and of the link."""

import os
import re
import sysconfig
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from felloe.errors import Error
from felloe.jit.building import flags
from felloe.jit.building.compiler import Compiler, find_compiler
from felloe.jit.building.linking import DeviceLink, Link
from felloe.jit.building.project import JitProject, folders_to_hide, unknown_language
from felloe.jit.building.steps import Steps
from felloe.jit.building.units import Unit
from felloe.jit.cache.recording import Recorder
from felloe.jit.cppimport import LANGUAGES
from felloe.jit.sources import (
    SourceFile,
)
from felloe.jit.torch.headers import UMBRELLA, parts_needed, worth_precompiling

if TYPE_CHECKING:
    from felloe.jit.building.sdk import SdkSetup

_NATIVE_GPU = re.compile(r"(?:^| )--?(?:offload-arch|arch|gpu-architecture)[= ]native\b")

_COMPILE_ONLY = ("-dc", "--device-c")
_NEEDED_AT_LINK_TIME = re.compile(r"-fopenmp(=.*)?|-pthread|-flto(=.*)?|-fsanitize=.*|--coverage|-stdlib=.*")


class JitPlan(NamedTuple):
    """Every command of one build."""

    units: list[Unit]
    link: Link


def make_plan(project: JitProject, steps: Steps, inputs: Recorder) -> JitPlan:
    """Work out the commands. Everything that is looked at on the way is added to `inputs`."""
    planner = _Planner(project, steps, inputs)
    units = [planner.unit(source) for source in project.sources]
    return JitPlan(units, planner.link(units))


class _Planner:
    """Works out the commands of one project, and looks for each compiler once."""

    def __init__(self, project: JitProject, steps: Steps, inputs: Recorder) -> None:
        self._project = project
        self._steps = steps
        self._inputs = inputs
        self._compilers: dict[str, Compiler] = {}
        self._extension_name = re.sub(r"\W", "_", project.request.name.rpartition(".")[2])
        self._is_program = project.extension is not None and project.extension.is_program
        self._system_dirs = self._find_system_dirs()

    def unit(self, source: SourceFile) -> Unit:
        sdk = self._project.sdk
        suffix = os.path.splitext(source.path)[1]
        if sdk is not None and suffix in sdk.found.sdk.profile.toolchain.device.suffixes:
            return self._device_unit(source, sdk)
        if suffix not in LANGUAGES:
            raise unknown_language(source.path)
        # torch gives every source to the C++ compiler.
        return self._host_unit(source, "c++" if self._project.extension else LANGUAGES[suffix])

    def link(self, units: list[Unit]) -> Link:
        project = self._project
        only_c = all(source.path.endswith(".c") for source in project.sources)
        is_c = only_c and not project.is_cppimport and project.extension is None
        linker = self._compiler("c" if is_c else "c++")
        words = _link_flags(project, self._inputs)
        links = _missing_links(project, self._inputs)
        identity = self._identity(linker, words)
        if links or self._is_program:
            identity += [links, self._is_program]
        device_link = self._device_link(units)
        if device_link is not None:
            words += device_link.host_flags
            identity += [device_link.command, device_link.identity]
        return Link(
            linker=linker,
            shared_flags=_link_time_flags(units),
            flags=words,
            identity=identity,
            is_program=self._is_program,
            extension_name=self._extension_name,
            missing_links=links,
            device_link=device_link,
        )

    def _device_link(self, units: list[Unit]) -> DeviceLink | None:
        """Return the step that joins relocatable device code, if the flags ask for such code."""
        project = self._project
        if project.sdk is None:
            return None
        device = project.sdk.found.sdk.profile.toolchain.device
        places = [place for place, unit in enumerate(units) if unit.on_device]
        given = " ".join(project.lists["extra_device_args"])
        if (
            not places
            or not device.relocatable
            or not re.search(rf"(?:^| )(?:{device.relocatable})(?: |$)", given)
        ):
            return None
        first = units[places[0]]
        # The compile's own flags name the targets. Those that ask for a compile would be refused.
        command = [word for word in first.command if word not in _COMPILE_ONLY]
        archives = [word for word in project.lists["extra_link_args"] if word.endswith(".a")]
        libraries = [
            f"-L{folder}" for folder in (*project.lists["library_dirs"], *project.sdk.found.library_dirs)
        ]
        clang = project.sdk.found.clang
        if clang is not None:
            # hipcc would add libraries. Clang takes the lld beside the name that it was run by.
            command[0] = str(clang.resolve().with_name("clang++"))
        return DeviceLink(
            command=[*command, *device.link_flags, *archives, *libraries],
            environment=first.environment,
            identity=first.identity,
            places=places,
            holds_host_code=device.link_holds_host_code,
            host_flags=list(device.linked_libraries),
        )

    def _host_unit(self, source: SourceFile, language: str) -> Unit:
        project, torch = self._project, self._project.torch
        host = self._compiler(language)
        # torch's own `load` does not optimise at all, and -O2 would double the time of each rebuild.
        optimisation = "-Og" if torch else "-O2"
        shared = [optimisation, *self._shared_flags(host, language, with_callers=True)]
        if not host.is_clang:
            # GCC would let a new build share the statics of its inline functions with the one before.
            shared.append("-fno-gnu-unique")
        own = self._own_flags()
        if project.extension is None:
            # The main file's folder is searched last, and kept out of the shared precompiled header.
            option = "-I" if project.is_cppimport and not torch else "-idirafter"
            own += [option, os.path.dirname(project.request.source)]
        if source.stand_in is not None or project.translations:
            own += ["-iquote", os.path.dirname(source.path)]
        unit = self._plain_unit(source, host, [*host.words, *shared], own)
        unit = unit._replace(is_heavy=torch is not None or project.needs.pybind11)
        forced = flags.forced_includes(flags.expanded(shared))
        if torch is None or language != "c++" or forced:
            return unit
        precompiled = worth_precompiling(source.path, unit.translations.get(source.path, source.text))
        if project.translations and precompiled != [UMBRELLA]:
            return unit  # They may come from a header of the project's, which names them as CUDA's.
        trimmed = []
        if precompiled == [UMBRELLA]:
            trimmed = parts_needed(project.needs.texts.values(), torch.include_dirs, self._inputs)
        return unit._replace(precompiled=tuple(precompiled), trimmed=tuple(trimmed))

    def _device_unit(self, source: SourceFile, sdk: "SdkSetup") -> Unit:
        from felloe.jit.building.sdk import set_up_device

        project, torch = self._project, self._project.torch
        device = sdk.found.sdk.profile.toolchain.device
        # torch keeps the flags for C++ from nvcc, and gives it CC as the host compiler.
        as_torch_runs_nvcc = project.extension is not None and sdk.name == "cuda"
        names_cc = as_torch_runs_nvcc and self._inputs.add_fact("variable", "CC") is not None
        host = self._compiler("c" if names_cc else "c++")
        shared = [
            "-O3",
            *self._shared_flags(self._compiler("c++"), "c++", with_callers=not as_torch_runs_nvcc),
        ]
        # A device compiler that is itself Clang takes no flag of GCC's.
        if not host.is_clang and device.host_flag != "{flag}":
            shared.append("-fno-gnu-unique")
        # Of "ccache g++", a device compiler can be given only the compiler.
        program = [word for word in host.words if not word.startswith("-") and "=" not in word][-1]
        given = flags.without_dependency_options(project.lists["extra_device_args"])
        setup = set_up_device(sdk.found, program, [*shared, *given], torch, self._inputs)
        words = [*setup.flags, *flags.for_device(shared, device.host_flag)]
        if torch is not None:
            words += [flag for flag in torch.gpu_flags(sdk.name).device_sources if flag not in words]
            if sdk.name == "rocm":
                words.append("-DWITH_HIP")
        # nvcc passes a flag on through a shell, which would take such a path apart.
        own = [flag for flag in self._own_flags() if re.fullmatch(r"[\w./=+@-]+", flag)]
        own = list(flags.for_device(own, device.host_flag))
        if project.extension is None:
            own += ["-I", os.path.dirname(project.request.source)]
        elif source.stand_in is not None or project.translations:
            own += ["-I", os.path.dirname(source.path)]
        unit = self._plain_unit(
            source, host, [setup.program, *flags.without_overridden([*words, *given])], own
        )
        return unit._replace(
            identity=[*unit.identity, setup.identity],
            on_device=True,
            is_heavy=True,
            environment=setup.environment,
            dependency_flags=device.dependency_flags,
            search_flags=device.search_flags,
        )

    def _plain_unit(
        self, source: SourceFile, host: Compiler, command: list[str], own_flags: list[str]
    ) -> Unit:
        return Unit(
            source=source,
            host=host,
            command=command,
            own_flags=own_flags,
            identity=self._identity(host, command),
            system_dirs=[*self._system_dirs, *host.include_dirs],
            data_files=self._project.data_files,
            translations=self._project.translations.get(source.path, {}),
            translated_dirs=tuple(self._project.lists["include_dirs"]),
        )

    def _shared_flags(self, host: Compiler, language: str, *, with_callers: bool) -> list[str]:
        """Return the flags of every source. `with_callers` adds the caller's flags for the host compiler."""
        project, torch = self._project, self._project.torch
        words = ["-fPIC"]
        if project.is_cppimport:
            # Those of Python's own flags, which cppimport uses, that change what code does.
            words += ["-DNDEBUG", "-fwrapv"]
        given = project.lists["extra_compile_args"] if with_callers else []
        if torch is not None:
            words.append(f"-std=c++{torch.cxx_standard}")
            # A ROCm torch's headers need its flags with or without the SDK, or they take the wrong warp size.
            sdk_name = project.sdk.name if project.sdk else torch.sdk_name
            words += torch.source_flags(sdk_name, python_module=not self._is_program)
            if project.needs.torch_shim and project.sdk is not None and sdk_name in ("cuda", "rocm"):
                # It declares the stable ABI's functions for streams, under the same names on ROCm.
                words.append("-DUSE_CUDA")
            # setup_pybind11 asks for this, and torch's headers need more.
            given = [flag for flag in given if flag != "-std=c++11"]
        if project.sdk is not None:
            words += project.sdk.compile_flags
        words += flags.each("-I", project.lists["include_dirs"])
        if project.extension is None:
            words += self._variable("CPPFLAGS")
            words += self._variable("CFLAGS" if language == "c" else "CXXFLAGS")
        words = flags.without_dependency_options([*words, *given])
        # Naming one of the compiler's own folders would reorder them and break #include_next.
        built_in = {os.path.realpath(folder) for folder in host.include_dirs}
        system = [folder for folder in self._system_dirs if os.path.realpath(folder) not in built_in]
        return flags.for_language([*words, *flags.each("-isystem", system)], language)

    def _own_flags(self) -> list[str]:
        """Return the flags that would keep other projects from sharing a precompiled header."""
        words = []
        if self._project.torch is not None and not self._is_program:
            words.append(f"-DTORCH_EXTENSION_NAME={self._extension_name}")
        return words + [f"-fmacro-prefix-map={folder}/=" for folder in folders_to_hide(self._project)]

    def _find_system_dirs(self) -> list[str]:
        project = self._project
        folders: list[str] = []
        if project.sdk is not None:
            folders += map(str, project.sdk.found.include_dirs)
        if project.extension is not None and project.sdk is not None and project.sdk.name == "cuda":
            for variable, below in (
                ("CUDA_INC_PATH", ""),
                ("CUDNN_HOME", "include"),
                ("CUDNN_PATH", "include"),
            ):
                value = self._inputs.add_fact("variable", variable)
                if value is not None:
                    folders.append(os.path.join(value, below))
        uses_pybind11 = project.wants_pybind11 or project.needs.pybind11
        if project.torch is not None:
            folders += map(str, project.torch.include_dirs)
        elif uses_pybind11:
            package = self._inputs.add_fact("package", "pybind11")
            if package is not None:
                folders.append(f"{package}/include")
            elif project.wants_pybind11:
                raise Error(
                    f"{project.request.source} needs pybind11, which is not installed", "install felloe[jit]"
                )
        if project.torch or uses_pybind11 or project.needs.python or project.is_cppimport:
            self._inputs.add_fact("python")
            folders += (sysconfig.get_path("include"), sysconfig.get_path("platinclude"))
        return list(dict.fromkeys(folders))

    def _compiler(self, language: str) -> Compiler:
        if language not in self._compilers:
            self._compilers[language] = find_compiler(language, self._steps, self._inputs)
        return self._compilers[language]

    def _identity(self, compiler: Compiler, words: list[str]) -> list[object]:
        """Return what shapes a command's result without showing in its words."""
        torch, sdk = self._project.torch, self._project.sdk
        all_words = flags.expanded([*compiler.words, *words])
        is_native = compiler.is_native or any("=native" in word for word in all_words)
        identity: list[object] = [
            compiler.identity,
            sdk and sdk.identity,
            torch and (torch.version, torch.git_version, torch.cxx11_abi),
            is_native and self._inputs.add_fact("cpu"),
        ]
        if _NATIVE_GPU.search(" ".join(all_words)):
            identity.append(self._inputs.add_fact("gpus"))
        return identity

    def _variable(self, name: str) -> list[str]:
        self._inputs.add_fact("variable", name)
        return flags.from_variable(name)


def _link_flags(project: JitProject, inputs: Recorder) -> list[str]:
    """Return the flags that follow the objects."""
    torch, sdk, lists = project.torch, project.sdk, project.lists
    folders = list(lists["library_dirs"])
    if torch is not None:
        # Before the SDK's: a ROCm torch may bring its own HIP runtime, and a process can hold only one.
        folders.append(str(torch.library_dir))
    folders += _cudnn_dirs(project, inputs)
    run_time_dirs = list(folders)
    sdk_flags = []
    # Each of these is linked only if the code uses it.
    optional: list[str] = []
    if sdk is not None:
        folders += map(str, sdk.found.library_dirs)
        run_time_dirs += map(str, sdk.found.run_time_dirs)
        sdk_flags = sdk.link_flags
        optional += (f"-l:{name}" for name in sdk.libraries)
    if torch is not None:
        is_program = project.extension is not None and project.extension.is_program
        for name in torch.libraries(python=not is_program):
            if (torch.library_dir / f"lib{name}.so").exists():
                optional.append(f"-l{name}")
    from_environment = []
    if project.extension is None:
        inputs.add_fact("variable", "LDFLAGS")
        from_environment = flags.from_variable("LDFLAGS")
    return [
        # A library calls its own functions, even if an earlier build of it is loaded globally.
        "-Wl,-Bsymbolic-functions",
        # RPATH, unlike RUNPATH, outranks LD_LIBRARY_PATH and serves the SDK's own dependencies.
        "-Wl,--disable-new-dtags",
        *(f"-L{folder}" for folder in folders),
        *flags.each("-Xlinker", (f"-rpath={folder}" for folder in run_time_dirs)),
        *from_environment,
        *(f"-l{name}" for name in lists["libraries"]),
        *lists["extra_link_args"],
        *sdk_flags,
        *("-Wl,--as-needed", *optional, "-lm"),
    ]


def _link_time_flags(units: Sequence[Unit]) -> list[str]:
    """Return the compile flags that do nothing, or leave symbols undefined, unless the link has them too."""
    words = []
    for unit in units:
        words += unit.command
    return list(dict.fromkeys(filter(_NEEDED_AT_LINK_TIME.fullmatch, words)))


def _missing_links(project: JitProject, inputs: Recorder) -> dict[str, str]:
    """Return the links, such as libcublas.so, that -l needs and an SDK from wheels lacks, with targets."""
    if project.sdk is None:
        return {}
    links = {name: str(path) for name, path in project.sdk.found.missing_links().items()}
    if links:
        inputs.add_search(set(map(os.path.dirname, links.values())), None)
    return links


def _cudnn_dirs(project: JitProject, inputs: Recorder) -> list[str]:
    """Return the folders of the cuDNN that the variables of torch's `load` name."""
    if project.extension is None or project.sdk is None or project.sdk.name != "cuda":
        return []
    root = inputs.add_fact("variable", "CUDNN_HOME") or inputs.add_fact("variable", "CUDNN_PATH")
    return [] if root is None else [os.path.join(root, "lib64"), os.path.join(root, "lib")]
