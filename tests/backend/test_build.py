"""Real builds of a tiny project: what reaches the compiler, and what ends up in the wheel."""

import json
import re
import runpy
import shlex
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.backends import (
    CMAKE,
    MODULE,
    PROFILE,
    RELEASE,
    TORCH,
    Project,
    call_library,
    readelf,
    stand_in_sdk,
    tiny_project,
)
from support.commands import run, unpack_tar
from support.rigs import require

LIBRARY = "torch_tiny/lib/libtiny.so"
CLANG = {"CC": "clang", "CXX": "clang++"}
LINKED = 'sdk = "widget.toml"\nsdk-libraries = ["widget"]\n'
USES_SDK = '#include <widget.h>\nextern "C" long answer() { return widget_count(); }\n'


def compile_command(folder, source="core.cpp"):
    (path,) = folder.rglob("compile_commands.json")
    return next(shlex.split(c["command"]) for c in json.loads(path.read_text()) if c["file"].endswith(source))


def test_a_release_build_in_an_awkward_folder(tmp_path):
    project = tiny_project(tmp_path / "mon projet {été}" / "naïve source")
    project.write(
        "core.cpp",
        b"\xef\xbb\xbf#include <c10/core/DeviceType.h>\r\n"
        b'extern "C" long answer() { return c10::DeviceTypeName(c10::kCUDA).size(); }\r\n'
        b'extern "C" const char* file() { return __FILE__; }\r\n',
    )
    commit = project.commit()
    before = project.snapshot()
    (tmp_path / "link").symlink_to(project.root)
    built = project.wheel(env={"PWD": tmp_path / "link"})
    assert project.snapshot() == before

    site = built.unpack()
    assert call_library(site / LIBRARY).stdout == "4\n"
    (extension,) = site.glob("torch_tiny/_C.cpython-*.so")
    for binary, search_path in ((extension, "$ORIGIN/lib"), (site / LIBRARY, "$ORIGIN")):
        facts = readelf(binary, "--dynamic", "--sections", "--segments", "--dyn-syms")
        assert re.findall(r"Library r\w+: \[(.*)\]", facts) == [search_path]
        assert all(sign in facts for sign in ("BIND_NOW", "GNU_RELRO", "__stack_chk_fail"))
        assert all(f"[lib{name}.so]" in facts for name in ("c10", "torch", "torch_cpu"))
        assert ("[libtorch_python.so]" in facts) == (binary == extension)
        assert ".symtab" not in facts
    assert b"\0./core.cpp\0" in built.members[LIBRARY]
    for path in (tmp_path, TORCH.root, sys.prefix):
        assert [name for name, data in built.members.items() if str(path).encode() in data] == []

    command = compile_command(tmp_path)
    assert {f"-std=gnu++{TORCH.cxx_standard}", f"-D{TORCH.abi_define}", "-DNDEBUG"} <= set(command)
    version = runpy.run_path(site / "torch_tiny/version.py")
    assert {name: version[name] for name in version["__all__"]} == {
        "__version__": f"{RELEASE}+20240309",
        "git_version": commit,
        "torch_version": TORCH.version,
        "sdk_version": None,
        "tiny": None,
        "debug": False,
    }

    project.commit("2024-04-01T12:00:00+00:00")
    again = project.wheel()
    assert again.metadata["Version"] == f"{RELEASE}+20240401"
    assert "ninja: no work to do" in again.log


@pytest.mark.parametrize(
    "env",
    [
        pytest.param({}, id="gcc"),
        pytest.param(CLANG | {"LDFLAGS": "-fuse-ld=lld"}, id="clang-lld"),
        pytest.param({"LDFLAGS": "-fuse-ld=gold"}, id="gold", marks=pytest.mark.full),
    ],
)
def test_undefined_symbols_fail_the_link_but_pythons_do_not(project, env):
    require("clang++", "ld.lld", "ld.gold")
    project.write("module.cpp", MODULE + "long PyLike(int);\nlong use() { return PyLike(1); }\n")
    log = project.refusal(env=env)
    assert "undefined reference to `PyLike(int)'" in log
    assert "PyLong_FromLong" not in log
    project.write("module.cpp", MODULE)
    assert "undefined " not in project.wheel(env=env).log
    project.write("core.cpp", 'long missing();\nextern "C" long answer() { return missing(); }\n')
    assert re.search(r"undefined .*missing\(\)", project.refusal(env=env))


def test_a_package_named_apart_from_its_project_with_a_library_that_uses_torch_python(project):
    project.configure('package = "torch_tiny"')
    project.replace("pyproject.toml", "torch-tiny", "tiny-backend")
    project.replace("CMakeLists.txt", "(tiny core.cpp", "(tiny PYTHON core.cpp")
    project.write(
        "core.cpp",
        """
        #include <Python.h>
        extern PyObject* THPVariableClass;
        extern "C" long answer() { return PyObject_Hash(THPVariableClass); }
        """,
    )
    assert "[libtorch_python.so]" in readelf(project.wheel().unpack() / LIBRARY, "--dynamic")


def test_features_and_compiler_flags_reach_the_code(project):
    require("clang++")
    project.configure("""
        features = { BARE = true, EXTRA = false, LEVEL = { default = true, on = "ON", off = "OFF" } }
        gcc.compile-flags = ["-DCOMPILER=gcc"]
        clang = { compile-flags = ["-DCOMPILER=clang"], link-flags = ["-Wl,-z,nodelete"] }
    """)
    project.write("CMakeLists.txt", CMAKE + 'message(STATUS "CMake sees ${BARE} ${EXTRA}")\n')
    project.write(
        "core.cpp",
        """
        #define TEXT(...) #__VA_ARGS__
        #define SHOW(...) TEXT(__VA_ARGS__)
        extern "C" const char* seen() { return SHOW(<BARE EXTRA LEVEL COMPILER>); }
        extern "C" long answer() { return 0; }
        """,
    )
    built = project.wheel()
    assert b"<1 EXTRA ON gcc>" in built.members[LIBRARY]
    assert "CMake sees ON OFF" in built.log
    assert "NODELETE" not in readelf(built.unpack() / LIBRARY, "--dynamic")
    # The same build folder: CMake by itself would keep the first compiler.
    built = project.wheel(env=CLANG | {"BARE": "no", "LEVEL": ""}, settings={"EXTRA": "y"})
    assert b"<BARE 1 OFF clang>" in built.members[LIBRARY]
    assert "CMake sees OFF ON" in built.log
    assert "NODELETE" in readelf(built.unpack() / LIBRARY, "--dynamic")


def test_users_text_stays_text(project):
    text = "a;b ]=] ${HOME} $<1:x> $(id) `id` 'q' #[ \\ é"
    project.configure(f"""
        compile-flags = [{json.dumps(f"-DTEXT={json.dumps(text, ensure_ascii=False)}")}]
        link-flags = ["-Wl,-rpath,$ORIGIN/a b"]
        sdk-version-file = ".version"
    """)
    project.write(".version", text)
    project.write("core.cpp", 'extern "C" long answer() { return (long)TEXT; }\n')
    commit = "'''\"\"\"\nraise SystemExit\\"
    built = project.wheel(env={"PACKAGE_COMMITID": commit})
    site = built.unpack()
    assert text.encode() in built.members[LIBRARY]
    assert "$ORIGIN/a b" in readelf(site / LIBRARY, "--dynamic")
    version = runpy.run_path(site / "torch_tiny/version.py")
    assert (version["git_version"], version["sdk_version"]) == (commit, text)


def test_scikit_build_settings_keep_working(project, tmp_path):
    project.configure("""
        [tool.scikit-build]
        build-dir = "../theirs/{build_type}"
        cmake.define.FIRST = "table"
        wheel.exclude = ["*.md"]
        [[tool.scikit-build.overrides]]
        if.env.SMALL = true
        cmake.build-type = "RelWithDebInfo"
    """)
    project.write("src/torch_tiny/notes.md", "")
    project.write("CMakeLists.txt", CMAKE + 'message(STATUS "given ${FIRST} ${SECOND}")\n')
    built = project.wheel(settings={"cmake.define.SECOND": "setting"}, env={"SMALL": "1"})
    assert "given table setting" in built.log
    assert "torch_tiny/notes.md" not in built.members
    assert "-O2" in compile_command(tmp_path / "theirs/RelWithDebInfo")
    assert str(tmp_path).encode() not in built.members[LIBRARY]


def test_a_variable_switches_the_build_and_sdk_folders(project, sdk, tmp_path):
    project.configure(
        LINKED
        + """
[tool.felloe.backend.when.USE_CI]
build-dir = "../ci"
sdk-path = "../ci sdk"
include-dirs = ["{build}/fetched/include"]
install-prefix = "{build}/../{arch}-{preset}"
"""
    )
    project.write("core.cpp", USES_SDK)
    project.write("CMakeLists.txt", CMAKE + "install(FILES core.cpp DESTINATION share COMPONENT native)\n")
    stand_in_sdk(tmp_path / "ci sdk", "4.0")
    built = project.wheel()
    assert built.metadata["Version"] == f"{RELEASE}+3.1.0"
    assert not (tmp_path / "ci").exists()
    library = built.unpack() / LIBRARY
    assert str(sdk).encode() not in library.read_bytes()
    assert call_library(library, env={"LD_LIBRARY_PATH": sdk / "lib"}).stdout == "1\n"

    built = project.wheel(env={"USE_CI": "true"}, settings={"install.components": "wheel"})
    assert built.metadata["Version"] == f"{RELEASE}+4.0"
    folders = {str(tmp_path / "ci sdk/include"), str(tmp_path / "ci/Release/fetched/include")}
    assert folders <= set(compile_command(tmp_path / "ci"))
    (prefix,) = tmp_path.glob("ci/*-Release")
    assert (prefix / LIBRARY).is_file() and (prefix / "share/core.cpp").is_file()
    assert "share/core.cpp" not in built.members


def test_a_new_sdk_version_recompiles_although_no_header_has_a_later_date(project, sdk):
    project.configure(LINKED)
    project.wheel()
    (sdk / "VERSION").write_text("3.2.0")
    assert "core.cpp.o" in project.wheel().compiled


def test_the_profiles_toolchain_table_is_enough_to_link(project, sdk):
    toolchain = 'libraries = ["absent", "widget"], defines = ["A=2"], compile-flags = ["-DB=3"]'
    project.write("widget.toml", f'{PROFILE}toolchain = {{ {toolchain}, link-flags = ["-Wl,-z,nodelete"] }}')
    project.configure('sdk = "widget.toml"')
    project.write("core.cpp", USES_SDK.replace("count()", "count() * A * B"))
    library = project.wheel().unpack() / LIBRARY
    assert call_library(library, env={"LD_LIBRARY_PATH": sdk / "lib"}).stdout == "6\n"
    assert "NODELETE" in readelf(library, "--dynamic")


def test_a_toolchain_names_its_own_root_and_needs_no_unversioned_link(project, sdk):
    (sdk / "lib/libwidget.so").unlink()
    Project(sdk).write("extra/more.h", "#define MORE 4\n")
    Project(sdk).write("extra/exports.map", "{ global: answer; PyInit_*; local: *; };\n")
    toolchain = """
[toolchain]
libraries = ["widget"]
compile-flags = ["-I{root}/extra"]
link-flags = ["-Wl,--version-script={root}/extra/exports.map"]
"""
    project.write("widget.toml", PROFILE + toolchain)
    project.configure('sdk = "widget.toml"')
    code = USES_SDK.replace("count()", "count() * MORE")
    project.write("core.cpp", f'#include <more.h>\n{code}extern "C" void hidden() {{}}\n')
    library = project.wheel().unpack() / LIBRARY
    seen = call_library(library, "lib.answer(), hasattr(lib, 'hidden')", env={"LD_LIBRARY_PATH": sdk / "lib"})
    assert seen.stdout == "4 False\n"


def test_an_editable_install_links_to_stubs_but_does_not_search_them(project, sdk):
    (sdk / "lib").rename(sdk / "link only")
    (sdk / "lib").mkdir()
    layout = 'library-dirs = ["link only", "lib"], stubs = ["**/link only/**"], libraries'
    project.write("widget.toml", PROFILE.replace("libraries", layout))
    project.configure(LINKED)
    project.write("core.cpp", USES_SDK)
    facts = readelf(project.hook("build_editable").unpack() / LIBRARY, "--dynamic")
    assert "[libwidget.so.3]" in facts
    assert re.findall(r"Library r\w+: \[(.*)\]", facts) == [f"$ORIGIN:{sdk}/lib"]


def test_a_killed_build_delivers_nothing_and_blocks_nobody(project, tmp_path):
    project.write("kill.sh", '[ -e ../killed ] || { touch ../killed; kill -9 $PPID; }\n: >"$1/made.h"\n')
    project.configure(
        'generate = [{ command = ["sh", "kill.sh", "{output}"], inputs = [], outputs = ["*.h"] }]'
    )
    project.wheel(status=-9, env={"TMPDIR": tmp_path})
    assert call_library(project.wheel().unpack() / LIBRARY).stdout == "42\n"


def test_jobs_and_fetched_dependencies(project, tmp_path):
    project.write("../upstream/data.txt", "first")
    project.write(
        "CMakeLists.txt",
        CMAKE
        + """
include(FetchContent)
FetchContent_Declare(dep URL ${CMAKE_SOURCE_DIR}/../upstream)
FetchContent_MakeAvailable(dep)
install(FILES ${dep_SOURCE_DIR}/data.txt DESTINATION torch_tiny)
message(STATUS "jobs $ENV{CMAKE_BUILD_PARALLEL_LEVEL}")
""",
    )
    env = {"BUILD_DIR": tmp_path / "chosen", "CPU_COUNT": "", "MAX_JOBS": "1"}
    assert "jobs 1" in project.wheel(env=env).log
    project.write("../upstream/data.txt", "second")
    built = project.wheel(env=env | {"CPU_COUNT": "2"})
    assert "jobs 2" in built.log
    assert built.members["torch_tiny/data.txt"] == b"first"
    assert project.wheel(env=env | {"FETCH_DEPS": "on"}).members["torch_tiny/data.txt"] == b"second"
    assert (tmp_path / "chosen/Release/_deps").is_dir()


def test_an_sdist_builds_the_same_wheel_without_git(project, tmp_path):
    project.configure('build-dir = "build"\nrequirements = "requirements.txt"')
    project.write("requirements.txt", "six\n")
    commit = project.commit()
    # An sdist has no label, and so neither has its wheel.
    direct = project.wheel(env={"FIX_VERSION": "1"})
    assert run("git", "status", "--porcelain", cwd=project.root).stdout == ""
    sdist = project.hook("build_sdist").path
    assert sdist.name == f"torch_tiny-{RELEASE}.tar.gz"
    with tarfile.open(sdist) as tar:
        assert not [name for name in tar.getnames() if "/build/" in name]
    unpack_tar(sdist, tmp_path / "unpacked")
    (root,) = (tmp_path / "unpacked").iterdir()
    assert "Dynamic: Requires-Dist" in (root / "PKG-INFO").read_text()
    rebuilt = Project(root).wheel()
    assert commit.encode() in rebuilt.members["torch_tiny/version.py"]
    assert rebuilt.members == direct.members
    again = Project(root).hook("build_sdist").path
    with tarfile.open(sdist) as first, tarfile.open(again) as second:
        assert set(first.getnames()) == set(second.getnames())


def test_an_sdist_remembers_its_label(project, tmp_path):
    unpack_tar(project.hook("build_sdist", env={"PACKAGE_VERSION": "rc.1"}).path, tmp_path / "unpacked")
    (root,) = (tmp_path / "unpacked").iterdir()
    prepared = Project(root).hook("prepare_metadata_for_build_wheel").path
    assert prepared.name == f"torch_tiny-{RELEASE}+rc.1.dist-info"


def test_a_path_of_this_machine_is_refused_unless_allowed(project):
    project.write("core.cpp", 'extern "C" long answer() { return (long)DATA; }\n')
    define = 'target_compile_definitions(tiny PRIVATE DATA="${CMAKE_SOURCE_DIR}/data")\n'
    project.write("CMakeLists.txt", CMAKE + define)
    assert f"{LIBRARY} holds the path {project.root} of this machine" in project.refusal()
    project.configure("allow-build-paths = true")
    assert str(project.root).encode() in project.wheel().members[LIBRARY]


def test_a_wheel_that_could_not_autoload_is_refused(project):
    project.configure('device-module = "torch_tiny.tiny"')
    assert "has no module torch_tiny.tiny" in project.refusal()
    project.configure('[tool.scikit-build]\nwheel.install-dir = "torch_tiny"')
    assert "lacks _torch_tiny_autoload.py" in project.refusal()
    project.write("CMakeLists.txt", "cmake_minimum_required(VERSION 3.26)\nproject(x NONE)\n")
    assert "call find_package(Felloe" in project.refusal(env={"DEBUG": "1"})


def test_two_builds_at_once_take_turns(project):
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda _: project.wheel(), range(2))
    assert first.members == second.members
    assert sorted(first.compiled + second.compiled) == ["core.cpp.o", "module.cpp.o"]


def test_the_cache_drops_projects_that_are_gone_and_may_be_unwritable(project, tmp_path):
    project.write("CMakeLists.txt", "cmake_minimum_required(VERSION 3.26)\nmessage(FATAL_ERROR stop)\n")
    project.refusal()
    moved = Project(project.root.rename(tmp_path / "moved"))
    moved.refusal()
    assert [note.read_text() for note in tmp_path.glob("cache/*/*/source")] == [str(moved.root)]
    moved.write("CMakeLists.txt", CMAKE)
    assert "nothing is kept" in moved.wheel(env={"FELLOE_CACHE_DIR": moved.root / "core.cpp"}).log


def test_metadata_is_prepared_when_an_override_depends_on_failure(project):
    project.configure('[[tool.scikit-build.overrides]]\nif.failed = true\ncmake.define.AGAIN = "1"')
    prepared = project.hook("prepare_metadata_for_build_wheel").path
    assert f"Requires-Dist: torch=={RELEASE}" in (prepared / "METADATA").read_text()


def test_aarch64_against_a_cuda_torch_with_no_toolkit(project, tmp_path):
    """Torch's real headers; its libraries are empty stand-ins, and its CMake package must stay unused."""
    compiler = require("aarch64-linux-gnu-g++", "qemu-aarch64")
    torch = Project(tmp_path / "torch")
    torch.write("version.py", "__version__ = '2.13.0+cu130'\n")
    torch.write("__init__.py", "raise SystemExit('imported')\n")
    torch.write("share/cmake/Torch/TorchConfig.cmake", "find_package(CUDA REQUIRED)\nCXX_STANDARD 20\n")
    (torch.root / "include").symlink_to(TORCH.root / "include")
    (torch.root / "lib").mkdir()
    for name in ("libc10.so", "libtorch.so", "libtorch_cpu.so", "libtorch_python.so"):
        run(compiler, "-shared", "-xc", "/dev/null", f"-Wl,-soname,{name}", "-o", torch.root / "lib" / name)
    project.write("core.cpp", '#include <c10/macros/Macros.h>\nextern "C" long answer() { return 42; }\n')
    built = project.wheel(
        env={
            "PYTORCH_INSTALL_DIR": torch.root,
            "CC": "aarch64-linux-gnu-gcc",
            "CXX": compiler,
            "_PYTHON_HOST_PLATFORM": "linux-aarch64",
            "SETUPTOOLS_EXT_SUFFIX": f".{sys.implementation.cache_tag}-aarch64-linux-gnu.so",
        }
    )
    assert built.path.name.endswith("-linux_aarch64.whl")
    site = built.unpack()
    (extension,) = site.glob("torch_tiny/_C.*-aarch64-linux-gnu.so")
    assert "AArch64" in readelf(extension, "--file-header")
    assert ".symtab" not in readelf(extension, "--sections")
    main = project.write("main.cpp", 'extern "C" long answer();\nint main() { return answer(); }\n')
    search = f"-Wl,-rpath-link,{torch.root / 'lib'}"
    run(compiler, main, site / LIBRARY, search, "-o", tmp_path / "main")
    libraries = f"LD_LIBRARY_PATH={site}/torch_tiny/lib:{torch.root}/lib"
    run("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-E", libraries, tmp_path / "main", status=42)
