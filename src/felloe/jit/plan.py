"""From a request to the flags of each compile and of the link."""

import os
import re
import sysconfig
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from felloe.errors import Error, SettingsError
from felloe.jit import flags, includes, umbrella
from felloe.jit.block import MainFile, read_main_file, read_source, stand_in
from felloe.jit.compiler import Compiler, find_compiler
from felloe.jit.errors import missing_file
from felloe.jit.folders import LANGUAGES
from felloe.jit.inputs import Inputs, digest_of
from felloe.jit.steps import Steps

if TYPE_CHECKING:
    from felloe.jit.sdk_setup import SdkSetup
    from felloe.sdk.torch_build import TorchBuild

_HEADERS = (".h", ".hh", ".hpp", ".hxx")


class Unit(NamedTuple):
    """One source, and how to compile it."""

    source: str
    # Compiled in place of the file, if not None.
    stand_in: bytes | None
    content: str
    host: Compiler
    # The program and the flags that a precompiled header shares, and then the flags for this source alone.
    command: list[str]
    own_flags: list[str]
    dependency_flags: tuple[str, ...]
    environment: dict[str, str]
    precompiled: list[str]
    # Fewer headers that will probably do in place of those.
    trimmed: list[str]
    identity: list[object]
    on_device: bool
    is_heavy: bool


class Plan:
    """Everything that is looked at on the way is added to `inputs`."""

    def __init__(self, steps: Steps, inputs: Inputs) -> None:
        self._steps = steps
        self._request = request = steps.request
        self._inputs = inputs
        self._compilers: dict[str, Compiler] = {}
        self.main: MainFile = read_main_file(request)
        inputs.files[request.source] = None, self.main.content
        if self.main.varies:
            inputs.add_fact("block", "", request)
        self._lists = {key: [*self.main.lists.get(key, ()), *given] for key, given in request.lists.items()}
        self.data_files = self._add_dependencies()
        self._sources = self._read_sources()
        self._sdk: SdkSetup | None = None
        if request.sdk is not None:
            from felloe.jit import sdk_setup

            self._sdk = sdk_setup.set_up(request, inputs)
        given = flags.values_of(flags.INCLUDE_OPTIONS, self._lists["extra_compile_args"])
        texts = {path: text for path, (text, _, _) in self._sources.items()}
        self._needs = includes.needs_of(texts, [*self._lists["include_dirs"], *given])
        self.torch = (
            self._find_torch() if request.torch or (request.torch is None and self._needs.torch) else None
        )
        self.extension_name = re.sub(r"\W", "_", request.name.rpartition(".")[2])
        self.units = [self._unit(path) for path in self._sources]
        only_c = all(unit.source.endswith(".c") for unit in self.units) and not self.main.is_cppimport
        self.linker = self._compiler("c" if only_c else "c++")
        self.link_flags = self._link_flags()
        self.link_identity = self._identity(self.linker, self.link_flags)

    def _add_dependencies(self) -> list[str]:
        for path in self._lists["dependencies"]:
            if self._inputs.add_file(path) is None:
                raise missing_file(path, "dependencies")
        # The compiler reports which sources read a header. Any source could embed a file of another kind.
        return [path for path in self._lists["dependencies"] if not path.endswith(_HEADERS)]

    def _read_sources(self) -> dict[str, tuple[str, bytes | None, str]]:
        sources = {}
        seen = {os.path.realpath(self._request.source)}
        for path in self._lists["sources"]:
            if not os.path.isfile(path):
                raise missing_file(path, "sources")
            if os.path.realpath(path) not in seen:
                seen.add(os.path.realpath(path))
                data, text = read_source(path)
                self._inputs.files[path] = None, digest_of(data)
                sources[path] = text, stand_in(path, data, text), digest_of(data)
        return sources | {self._request.source: (self.main.text, self.main.rendered, self.main.content)}

    def _find_torch(self) -> "TorchBuild":
        from felloe.sdk.torch_build import find_torch

        if folder := self._inputs.add_fact("package", "torch", self._request):
            self._inputs.add_file(f"{folder}/version.py")
            self._inputs.add_file(f"{folder}/share/cmake/Torch/TorchConfig.cmake")
            return find_torch()
        raise Error(
            f"{self._request.source} needs torch, and none is installed",
            "install it, or pass torch=False",
        )

    def _compiler(self, language: str) -> Compiler:
        if language not in self._compilers:
            self._compilers[language] = find_compiler(language, self._steps, self._inputs)
        return self._compilers[language]

    def _unit(self, source: str) -> Unit:
        text, replacement, content = self._sources[source]
        suffix = os.path.splitext(source)[1]
        device = self._sdk.sdk.profile.toolchain.device if self._sdk else None
        on_device = device is not None and suffix in device.suffixes
        if not on_device and suffix not in LANGUAGES:
            raise _unknown_suffix(source, suffix)
        language = "c++" if on_device else LANGUAGES[suffix]
        host = self._compiler(language)
        # torch's own `load` does not optimise at all, and -O2 would double the time of each rebuild.
        shared = [
            "-O3" if on_device else "-Og" if self.torch else "-O2",
            *self._compile_flags(host, language),
        ]
        # A device compiler that is itself Clang takes no flag of GCC's.
        if not host.is_clang and not (device and on_device and device.host_flag == "{flag}"):
            # GCC would let a new build share the statics of its inline functions with the one before.
            shared.append("-fno-gnu-unique")
        forced = flags.values_of(["-include", "-imacros"], flags.expanded(shared))
        may_precompile = self.torch and language == "c++" and not on_device and not forced
        precompiled = includes.worth_precompiling(source, text) if may_precompile else []
        trimmed = []
        if self.torch and precompiled == [umbrella.UMBRELLA]:
            trimmed = umbrella.parts_needed(self._needs.texts, self.torch.include_dirs, self._inputs)
        own = [f"-DTORCH_EXTENSION_NAME={self.extension_name}"] if self.torch else []
        # The main file's folder is searched last, and kept out of the shared precompiled header.
        folder = os.path.dirname(self._request.source)
        own += ["-I" if on_device or (self.main.is_cppimport and not self.torch) else "-idirafter", folder]
        unit = Unit(
            source=source,
            stand_in=replacement,
            content=content if replacement is None else digest_of(replacement),
            host=host,
            command=[*host.words, *shared],
            own_flags=[*own, "-iquote", os.path.dirname(source)] if replacement and not on_device else own,
            dependency_flags=("-MD", "-MF", "{file}"),
            environment={},
            precompiled=precompiled,
            trimmed=trimmed,
            identity=self._identity(host, shared),
            on_device=on_device,
            is_heavy=on_device or self.torch is not None or self._needs.pybind11,
        )
        return self._for_device(unit) if on_device else unit

    def _for_device(self, unit: Unit) -> Unit:
        from felloe.jit.sdk_setup import set_up_device

        assert self._sdk
        device = self._sdk.sdk.profile.toolchain.device
        # Of "ccache g++", a device compiler can be given only the compiler.
        program = [word for word in unit.host.words if not word.startswith("-") and "=" not in word][-1]
        setup = set_up_device(self._sdk.sdk, program, self._request, self._inputs)
        words = [
            *setup.flags,
            *flags.for_device(unit.command[len(unit.host.words) :], device.host_flag),
            *self._lists["extra_device_args"],
        ]
        return unit._replace(
            command=[setup.program, *flags.without_overridden(words)],
            dependency_flags=device.dependency_flags,
            environment=setup.environment,
            identity=[*unit.identity, setup.identity],
        )

    def _compile_flags(self, host: Compiler, language: str) -> list[str]:
        words = ["-fPIC"]
        if self.main.is_cppimport:
            # Those of Python's own flags, which cppimport uses, that change what code does.
            words += ["-DNDEBUG", "-fwrapv"]
        given = self._lists["extra_compile_args"]
        if self.torch:
            words += [f"-std=c++{self.torch.cxx_standard}", f"-D{self.torch.abi_define}"]
            words.append("-DTORCH_API_INCLUDE_EXTENSION_H")
            # setup_pybind11 asks for this, and torch's headers need more.
            given = [flag for flag in given if flag != "-std=c++11"]
        words += self._sdk.compile_flags if self._sdk else []
        words += _each("-I", self._lists["include_dirs"])
        words += [
            *self._variable("CPPFLAGS"),
            *self._variable("CFLAGS" if language == "c" else "CXXFLAGS"),
            *given,
        ]
        # Naming one of the compiler's own folders would reorder them and break #include_next.
        built_in = {os.path.realpath(folder) for folder in host.include_dirs}
        system = [
            folder for folder in self._system_include_dirs() if os.path.realpath(folder) not in built_in
        ]
        return flags.for_language(
            [*flags.without_dependency_options(words), *_each("-isystem", system)], language
        )

    def _system_include_dirs(self) -> list[str]:
        folders = list(self._sdk.include_dirs) if self._sdk else []
        pybind11 = self.main.wants_pybind11 or self._needs.pybind11
        if self.torch:
            folders += map(str, self.torch.include_dirs)
        elif pybind11:
            if package := self._inputs.add_fact("package", "pybind11", self._request):
                folders.append(f"{package}/include")
            elif self.main.wants_pybind11:
                raise Error(
                    f"{self._request.source} needs pybind11, which is not installed", "install felloe[jit]"
                )
        if self.torch or pybind11 or self._needs.python or self.main.is_cppimport:
            self._inputs.add_fact("python", "", self._request)
            folders += (sysconfig.get_path("include"), sysconfig.get_path("platinclude"))
        return list(dict.fromkeys(folders))

    def _link_flags(self) -> list[str]:
        folders, searched = list(self._lists["library_dirs"]), list(self._lists["library_dirs"])
        optional: list[str] = []
        words: list[str] = []
        if self._sdk:
            folders += self._sdk.library_dirs
            searched += self._sdk.run_time_dirs
            optional += (f"-l:{name}" for name in self._sdk.libraries)
            words += self._sdk.link_flags
        if self.torch:
            folders.append(str(self.torch.library_dir))
            searched.append(str(self.torch.library_dir))
            devices = [
                path.stem.removeprefix("libc10_") for path in self.torch.library_dir.glob("libc10_*.so")
            ]
            names = ["torch_python", "torch", "torch_cpu", "c10"]
            names += (f"{library}_{device}" for device in sorted(devices) for library in ("torch", "c10"))
            optional += (f"-l{name}" for name in names if (self.torch.library_dir / f"lib{name}.so").exists())
        return [
            # A library calls its own functions, even if an earlier build of it is loaded globally.
            "-Wl,-Bsymbolic-functions",
            # RPATH, unlike RUNPATH, outranks LD_LIBRARY_PATH and serves the SDK's own dependencies.
            "-Wl,--disable-new-dtags",
            *(f"-L{folder}" for folder in folders),
            *_each("-Xlinker", (f"-rpath={folder}" for folder in searched)),
            *self._variable("LDFLAGS"),
            *(f"-l{name}" for name in self._lists["libraries"]),
            *self._lists["extra_link_args"],
            *words,
            *("-Wl,--as-needed", *optional, "-lm"),
        ]

    def _identity(self, compiler: Compiler, words: list[str]) -> list[object]:
        """What shapes a command's result without showing in its words."""
        native = compiler.is_native or any(
            "=native" in word for word in flags.expanded([*compiler.words, *words])
        )
        return [
            compiler.identity,
            self._sdk and self._sdk.identity,
            self.torch and (self.torch.version, self.torch.git_version, self.torch.cxx11_abi),
            native and self._inputs.add_fact("cpu", "", self._request),
        ]

    def _variable(self, name: str) -> list[str]:
        self._inputs.add_fact("variable", name, self._request)
        return flags.from_variable(name)


def _each(option: str, folders: Iterable[str]) -> list[str]:
    return [word for folder in folders for word in (option, folder)]


def _unknown_suffix(source: str, suffix: str) -> Error:
    from felloe.sdk import built_in_profiles

    sdks = [
        repr(profile.name) for profile in built_in_profiles() if suffix in profile.toolchain.device.suffixes
    ]
    if sdks:
        return SettingsError(
            f"{source} needs the device compiler of an SDK", f"pass sdk={' or sdk='.join(sdks)}"
        )
    return SettingsError(
        f"cannot tell what language {source} is in",
        f"a source ends in {', '.join(LANGUAGES)}; objects and libraries go in extra_link_args",
    )
