"""Compiling against an SDK: stand-ins, and the real hipcc and nvcc."""

import re
import zipfile
from pathlib import Path

import pytest

import felloe
from felloe import hardware, jit
from felloe.inspect import inspect_path
from support.commands import run
from support.jit_project import edit_unseen, python
from support.native import call
from support.rigs import published_wheel, require

PROFILE = """
name = "acme"
title = "Acme SDK"

[find]
variables = ["ACME_HOME"]
folders = ["{folder}/opt/acme-*"]
markers = ["include/acme.h"]

[[version]]
{probe}

[toolchain]
defines = ["ACME_BONUS=100"]
libraries = ["acme", "acme_extra"]
variables = ["ACME_MODE"]
"""

KERNEL = """
#include "value.h"
#if defined(__HIP_DEVICE_COMPILE__) || defined(__CUDA_ARCH__)
#include "device.h"
__device__ const char tag[] = TAG;
#else
__device__ const char tag[] = "host";
#endif
__global__ void fill(char* out, int at) { out[0] = tag[at]; }
extern "C" int answer() { return VALUE; }
extern "C" int runtime() { int version = 0; API(RuntimeGetVersion)(&version); return version; }
"""


@pytest.fixture
def make_sdk(project):
    project.source.write_text('#include <acme.h>\nextern "C" int answer() { return ACME + ACME_BONUS; }\n')
    project.env.delenv("ACME_HOME", raising=False)

    def make(folder, version, probe='file = "VERSION"'):
        project.write("acme.toml", PROFILE.format(folder=project.folder, probe=probe))
        project.write(f"{folder}/VERSION", f"{version}\n")
        project.write(f"{folder}/include/acme.h", f'extern "C" int acme();\n#define ACME {version}\n')
        return project.folder / folder

    return make


@pytest.mark.parametrize("way", ["path", "variable", "link", "object", "usual folder"])
def test_switching_sdk_recompiles_everything_and_going_back_is_a_hit(project, make_sdk, way):
    other = project.write("src/other.cpp", "int other;\n")
    make_sdk("opt/acme-1", 1)
    make_sdk("two", 2)

    def answer_with(version):
        root = project.folder / ("opt/acme-1" if version == 1 else "two")
        sdk = "acme.toml"
        if way == "path":
            sdk = f"acme.toml={root}"
        elif way == "object":
            sdk = felloe.find_sdk("acme.toml", root)
        elif way == "variable":
            project.env.setenv("ACME_HOME", str(root))
        else:
            link = Path("current" if way == "link" else "opt/acme-2")
            link.unlink(missing_ok=True)
            if way == "link" or version == 2:
                link.symlink_to(root)
            sdk = "acme.toml=current" if way == "link" else Path(sdk)
        return project.answer(sdk=sdk, sources=[other]), len(project.compiled())

    assert [answer_with(version) for version in (1, 2, 1, 2)] == [(101, 2), (102, 2), (101, 0), (102, 0)]


@pytest.mark.parametrize(
    "probe",
    [
        'file = "VERSION"',
        'command = ["bin/acme-version"]',
        'library = "lib/libinfo.so"\nfunction = "version"',
        'file = "ABSENT"\n[[version]]\ncommand = ["bin/acme-version"]',
    ],
)
def test_a_new_version_in_place_recompiles(project, make_sdk, probe):
    root = make_sdk("sdk", 1, probe)
    project.write("sdk/bin/acme-version", f"#!/bin/sh\ncat {root}/VERSION\n", executable=True)
    reader = f'static char text[9]; puts("noise"); return fgets(text, 9, fopen("{root}/VERSION", "r"));'
    project.shared_library("sdk/lib/libinfo.so", f"#include <stdio.h>\nchar* version(void) {{ {reader} }}")
    counts = []
    for version in "1121":
        edit_unseen(root / "VERSION", f"{version}\n")
        assert project.answer(sdk="acme.toml=sdk") == 101
        counts.append(len(project.compiled()))
    assert counts == [1, 0, 1, 0]


def test_a_hit_with_a_version_file_reads_no_profile(project, make_sdk):
    make_sdk("opt/acme-1", 1)
    project.answer(sdk="acme.toml")
    program = f"{project.program(sdk='acme.toml')}; import sys; print('felloe.sdk' in sys.modules)"
    assert python(program).stdout.split() == ["101", "False"]


def test_the_profile_and_its_variables_are_inputs(project, make_sdk):
    make_sdk("opt/acme-1", 1)
    assert project.answer(sdk="acme.toml") == 101
    edit_unseen(Path("acme.toml"), Path("acme.toml").read_text().replace("=100", "=200"))
    assert project.answer(sdk="acme.toml") == 201
    project.runs()
    project.env.setenv("ACME_MODE", "fast")
    project.answer(sdk="acme.toml")
    assert project.compiled() == ["op.cpp"]


def test_it_is_an_error_if_every_probe_fails(project, make_sdk):
    root = make_sdk("sdk", 1, 'file = "VERSION"\n[[version]]\ncommand = ["false"]')
    project.answer(sdk="acme.toml=sdk")
    (root / "VERSION").unlink()
    with pytest.raises(
        felloe.Error, match=r"version of Acme SDK .* the file VERSION, nor the command `false`"
    ):
        project.answer(sdk="acme.toml=sdk")


def test_the_library_that_was_linked_is_the_one_that_loads(project, make_sdk):
    project.source.write_text('#include <acme.h>\nextern "C" int answer() { return acme(); }\n')
    for version in (1, 2):
        lib = make_sdk(f"sdk {version}", version) / "lib"
        project.shared_library(f"{lib}/libinner.so", f"int inner(void) {{ return {version}; }}")
        code = "int inner(void); int acme(void) { return inner(); }"
        project.shared_library(f"{lib}/libacme.so.1", code, f"-L{lib}", "-linner", "-Wl,-soname,libacme.so.1")
    project.env.setenv("LD_LIBRARY_PATH", str(project.folder / "sdk 1/lib"))
    assert project.answer_elsewhere(sdk="acme.toml=sdk 2") == 2
    program = f"{project.program(sdk='acme.toml=sdk 1')}\n{project.program(sdk='acme.toml=sdk 2')}"
    both = python(program, status=1)
    assert both.stdout == "1\n"
    assert re.search(r"linked to .*sdk 2/lib/libacme.so.1, but .* already loaded .*sdk 1", both.stderr)


def test_a_stub_is_linked_and_the_real_library_is_loaded(project, make_sdk):
    root = make_sdk("sdk", 1)
    project.source.write_text('#include <acme.h>\nextern "C" int answer() { return acme(); }\n')
    with open("acme.toml", "a") as profile:
        profile.write('[linux]\nlibrary-dirs = ["lib/stub"]\nstubs = ["**/stub/**"]\n')
    for folder, value in ((root / "lib/stub", 0), ("driver", 7)):
        project.shared_library(f"{folder}/libacme.so", f"int acme(void) {{ return {value}; }}")
    project.env.setenv("LD_LIBRARY_PATH", str(project.folder / "driver"))
    assert project.answer_elsewhere(sdk="acme.toml=sdk") == 7


def test_rocm_is_identified_by_its_info_file_or_else_its_header(project):
    header = "#define HIP_VERSION_MAJOR 6\n#define HIP_VERSION_MINOR 1\n#define HIP_VERSION_PATCH {}\n"
    project.env.setenv("ROCM_PATH", "rocm")
    changes = [
        ("include/hip/hip_version.h", header.format(0)),
        ("include/hip/hip_version.h", header.format(1)),
        (".info/version", "6.1.1-82\n"),
        (".info/version", "6.1.1-90\n"),
    ]
    for name, text in changes:
        project.write(f"rocm/{name}", text)
        assert project.answer(sdk="rocm") == 1
        assert project.compiled() == ["op.cpp"]
    with pytest.raises(felloe.Error, match="has no device compiler: looked for bin/hipcc"):
        jit.load_lib(project.write("k.hip", ""), sdk="rocm", gpu="gfx90a")


@pytest.mark.parametrize("has_popc", [True, False])
def test_a_graphcore_op_against_a_stand_in_poplar(project, has_popc):
    project.write("poplar/include/poplar/Graph.hpp", "namespace poplar { const char* packageHash(); }\n")
    project.source.write_text("""// cppimport
#include <poplar/Graph.hpp>
extern "C" __attribute__((visibility("default"))) int answer() { return poplar::packageHash()[0] - '0'; }
/*
<%
cfg['extra_compile_args'] = ['-std=c++14', '-fPIC', '-O2', '-DONNX_NAMESPACE=onnx']
cfg['libraries'] = ['poplar']
setup_pybind11(cfg)
%>
*/
""")
    project.env.setenv("POPLAR_SDK_ENABLED", str(project.folder / "poplar"))
    for value in (1, 2):
        code = f'const char* _ZN6poplar11packageHashEv(void) {{ return "{value}a83d31c56"; }}'
        project.shared_library("poplar/lib/libpoplar.so", code)
        if has_popc:
            script = f"#!/bin/sh\necho 'POPLAR version 3.0.0 ({value}a83d31c56)'\n"
            project.write("poplar/bin/popc", script, executable=True)
        assert felloe.find_sdk("poplar").version() == f"{'3.0.0.' * has_popc}{value}a83d31c56"
        assert project.answer_elsewhere(sdk="poplar") == value
        assert project.compiled() == ["op.cpp"]


def test_a_vendors_device_compiler_is_only_data(project, make_sdk):
    make_sdk("sdk", 1)
    project.compiler("sdk/bin/acmecc", flags="-DDRIVER=$ACME_DRIVER")
    with open("acme.toml", "a") as profile:
        profile.write("""
[toolchain.device]
suffixes = [".acme"]
compiler = ["bin/acmecc"]
flags = ["-xc++"]
target-flags = ["-DFOR_{number}=1"]
environment = { ACME_DRIVER = "20" }

[gpu]
targets = ["ac_*"]
products = { ac_8 = ["Acme Rocket 800"] }
""")
    project.source = project.write("k.acme", 'extern "C" int answer() { return FOR_7 + DRIVER + MORE; }\n')
    options = {"sdk": "acme.toml=sdk", "extra_device_args": ["-DMORE=300"]}
    assert project.answer(gpu=["ac_7"], **options) == 321

    project.runs()
    assert project.answer(gpu="AC_7; acme rocket 800,ac_7", **options) == 321
    assert [re.findall(r"-DFOR_(\w+)", line) for line in project.runs() if " -c " in line] == [["7", "8"]]
    for name in ("k.acme", "k.acme.orig"):
        project.write(f"ops/{name}", f"// cppimport\n{project.source.read_text()}")
    assert {name: op.answer() for name, op in jit.load_folder("ops", gpu="ac_7", **options).items()} == {
        "k.acme": 321
    }

    def machine_with(*targets):
        gpus = tuple(hardware.Gpu(vendor="acme", target=target) for target in targets)
        project.env.setattr(hardware, "detect", lambda: hardware.Machine(system="linux", gpus=gpus))

    machine_with("gfx90a")
    with pytest.raises(felloe.Error, match=r"(?s)no GPU target was asked for.*look like ac_\*"):
        project.answer(**options)
    project.runs()
    for targets, compiles in ((["ac_7", "gfx90a"], 0), (["ac_7", "ac_9"], 1)):
        machine_with(*targets)
        assert project.answer(**options) == 321
        assert len(project.compiled()) == compiles
    with pytest.raises(felloe.Error, match="'sm_90' is not a GPU target of Acme SDK"):
        project.answer(gpu="sm_90", **options)
    Path("acme.toml").write_text(Path("acme.toml").read_text().replace("{number}", "{numbr}"))
    with pytest.raises(felloe.Error, match="did you mean 'number'"):
        project.answer(gpu="ac_7", **options)


def check_device_source(project, source, sdk, targets):
    """Builds for two targets, and follows a header that only device code includes."""
    project.env.setenv("FELLOE_CACHE_DIR", "the caché")
    project.write("my opé/value.h", "int part();\n#define VALUE part()\n")
    part = project.write("my opé/part.cpp", "int part() { return 9; }\n")
    options = {"sdk": sdk, "gpu": targets, "sources": [str(part)], "extra_compile_args": ["-O3", "-Wall"]}
    for tag, compiled in (("first tag", {source, part}), ("other tag", {source}), ("first tag", set())):
        project.write("my opé/device.h", f'#define TAG "{tag}"\n')
        [build] = jit.build(source, **options)
        assert set(build.compiled) == compiled
        assert tag.encode() in build.library.read_bytes()
    program = f"from felloe import jit; op = jit.load_lib({str(source)!r}, **{options!r})\n"
    answer, runtime = python(program + "print(op.answer(), op.runtime())").stdout.split()
    assert answer == "9"
    assert int(runtime) > 0
    return build.library.read_bytes()


def test_hipcc(project):
    root = Path(require("hipcc")).resolve().parents[1]
    top = "/*<% cfg['parallel'] = True %>*/\n#include <hip/hip_runtime.h>\n#define API(name) hip##name\n"
    source = project.write("my opé/k.hip", top + KERNEL)
    library = check_device_source(project, source, f"rocm={root}", ["gfx90a:xnack-", "gfx1030"])
    assert set(re.findall(rb"hipv4-amdgcn-amd-amdhsa--([\w:+-]+)", library)) == {b"gfx90a:xnack-", b"gfx1030"}


def test_host_code_links_to_the_real_rocm(project):
    root = Path(require("hipcc")).resolve().parents[1]
    project.header.write_text(
        "#include <hip/hip_runtime_api.h>\n"
        "inline int version() { int found = 0; (void)hipRuntimeGetVersion(&found); return found; }\n"
        "#define VALUE (version() > 0)\n"
    )
    assert project.answer_elsewhere(sdk=f"rocm={root}") == 1
    assert "RPATH" not in run(require("readelf"), "-d", *project.cached("files/*.so")).stdout or root != Path(
        "/usr"
    )


def test_nvcc(project):
    require("nvcc")
    source = project.write("my opé/k.cu", "#define API(name) cuda##name\n" + KERNEL)
    library = check_device_source(project, source, None, ["8.0;sm_90"])
    assert set(re.findall(rb"-arch (sm_\d+)", library)) == {b"sm_80", b"sm_90"}


@pytest.mark.parametrize(
    ("folder", "headers"), [("cost$x", "inc"), ("a`touch ran`", "inc"), ("cost", "in$c")]
)
def test_a_path_that_nvccs_shell_would_misread_is_refused(project, folder, headers):
    require("nvcc")
    project.write("cost/k.cu", "int another;\n")
    project.write(f"{headers}/a.h", "")
    with pytest.raises(jit.CompileError, match=r"a shell, which would misread the [$`] in"):
        jit.build(project.write(f"{folder}/k.cu", "int x;\n"), gpu="sm_80", include_dirs=[headers])
    assert not Path("ran").exists()


@pytest.mark.full
def test_nvcc_from_nvidias_wheels(project):
    for name in (
        "cuda-nvcc==13.0.88",
        "cuda-crt==13.0.88",
        "nvvm==13.0.88",
        "cuda-runtime==13.0.96",
        "cuda-cccl==13.0.85",
    ):
        with zipfile.ZipFile(published_wheel(f"nvidia-{name}")) as wheel:
            wheel.extractall("site")
    for program in Path("site").glob("nvidia/cu13/**/bin/*"):
        program.chmod(0o755)
    source = project.write("my opé/k.cu", "#define API(name) cuda##name\n" + KERNEL)
    library = check_device_source(project, source, f"cuda={project.folder}/site", ["8.0"])
    assert b"site/nvidia/cu13/lib" in library


@pytest.mark.parametrize(
    ("compiler", "suffix", "gpu", "flags"),
    [
        ("nvcc", "cu", "8.0;9.0", ["--relocatable-device-code", "true"]),
        pytest.param("nvcc", "cu", "8.0", ["-dc"], marks=pytest.mark.full),
        pytest.param("nvcc", "cu", "8.0", ["-rdc=true", "-lineinfo"], marks=pytest.mark.full),
        ("hipcc", "hip", "gfx90a", ["-fgpu-rdc"]),
    ],
)
def test_relocatable_device_code_is_linked(project, compiler, suffix, gpu, flags):
    root = Path(require(compiler)).resolve().parents[1]
    top = "#include <hip/hip_runtime.h>\n" if suffix == "hip" else ""
    helper = project.write(f"helper.{suffix}", top + "__device__ float twice(float x) { return 2 * x; }\n")
    kernel = """
        extern __device__ float twice(float);
        __global__ void scale(float *x) { *x = twice(*x); }
        extern "C" void launch(float *x) { scale<<<1, 1>>>(x); }
    """
    sources = [helper, project.write(f"kernel.{suffix}", top + kernel)]
    main = project.write("main.cpp", 'extern "C" int answer() { return 42; }\n')
    sdk = f"rocm={root}" if suffix == "hip" else None
    (built,) = jit.build(main, sources=sources, gpu=gpu, extra_device_args=flags, sdk=sdk)
    assert call(built.library, "answer") == 42
    assert len(inspect_path(built.library).gpu_bytes) == gpu.count(";") + 1
