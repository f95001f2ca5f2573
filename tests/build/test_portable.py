"""The compiler for a manylinux tag, and ccache, as they come from conda-forge; and real projects."""

import re
import sys
from pathlib import Path

import pytest

from felloe.build.fetching import Fetcher
from felloe.build.options import RunOptions
from support.building import KERNEL, buildable_torch, project
from support.commands import felloe, run
from support.cuda_torch import UV_CACHE, cuda_set, torch_environment
from support.rigs import CACHE, published_sdist, published_wheel, require
from support.wheels import members

# Each line needs a libstdc++ from after manylinux_2_28's, or state that the system's library must share.
PROGRAM = r"""
#include <condition_variable>
#include <dlfcn.h>
#include <filesystem>
#include <future>
#include <iostream>
#include <locale>
#include <sstream>
#include <vector>
static bool early = bool(std::cout << "early ");
extern "C" int show(int count) {
    std::vector<std::string> words(count, "x");
    std::ostringstream text;
    text << 1.5 << std::use_facet<std::numpunct<char>>(text.getloc()).decimal_point();
    auto name = std::async(std::launch::async, [] { return std::filesystem::path("b.cu").stem().string(); });
    std::exception_ptr kept;
    try { (void)words.at(9); } catch (...) { kept = std::current_exception(); }
    try { std::rethrow_exception(kept); } catch (const std::out_of_range &) { text << " caught"; }
    std::cout << text.str() << " " << name.get() << std::endl;
#ifdef __AVX__
#error it is for this processor alone
#endif
    return !dlsym(RTLD_DEFAULT, "puts");
}
"""


@pytest.fixture(autouse=True)
def kept_cache(monkeypatch):
    # It marks a machine that reaches conda-forge.
    require("micromamba")
    monkeypatch.setenv("FELLOE_CACHE_DIR", str(CACHE / "felloe"))
    monkeypatch.setenv("UV_CACHE_DIR", str(UV_CACHE))
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_modern_code_needs_only_what_the_tag_promises(tmp_path, level):
    (tmp_path / "show.cpp").write_text(PROGRAM)
    flags = [
        level,
        "-std=c++20",
        "-march=native",
        "-shared",
        "-fPIC",
        "-L/usr/lib/x86_64-linux-gnu",
        "-Wl,-z,defs",
    ]
    felloe("run", "--plat", "manylinux_2_28", "--", "g++", *flags, "show.cpp", "-o", "show.so", cwd=tmp_path)
    needed = run("readelf", "-V", tmp_path / "show.so").stdout
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", needed))) <= 28
    assert max(map(int, re.findall(r"GLIBCXX_3\.4\.(\d+)", needed))) <= 25
    # The machine's own libstdc++ is loaded first, as it is under torch.
    code = "import ctypes; ctypes.CDLL('libstdc++.so.6'); ctypes.CDLL('./show.so').show(2)"
    assert run(sys.executable, "-c", code, cwd=tmp_path).stdout == "early 1.5. caught b\n"


def test_ccache_serves_nvcc_and_sees_a_change_in_host_code(env, tmp_path, monkeypatch):
    require("nvcc")
    monkeypatch.delenv("CONDA_OFFLINE")
    fetcher = Fetcher(options=RunOptions(), python=sys.executable, say=print)
    ccache = fetcher.part("ccache", "ccache", "conda", ["ccache>=4.10"]) / "bin/ccache"
    monkeypatch.setenv("CONDA_OFFLINE", "1")
    env.put(buildable_torch(tmp_path, "2.13.0+cu130", cuda="13.0"))
    source = project(tmp_path / "ops", files={"kernel.cu": f'#include "host.h"\n{KERNEL}'})
    (tmp_path / "house").mkdir()
    variables = {
        "CCACHE_DIR": tmp_path / "ccache",
        "FELLOE_CACHE_DIR": tmp_path / "cache",
        "FELLOE_COMPILER_LAUNCHER": ccache,
    }
    flags = [
        "--index-url",
        tmp_path / "house",
        "--installer",
        "uv",
        "--plat",
        "auto",
        "--gpu",
        "9.0",
        "--skip-import",
        "--rebuild",
    ]
    for word, hits in (("first", 0), ("first", 1), ("second", 1)):
        (source / "host.h").write_text(
            f'#ifndef __CUDA_ARCH__\nconst char *word() {{ return "the {word}"; }}\n#endif\n'
        )
        (cell,) = felloe("build", source, *flags, "--json", env=variables, cwd=tmp_path).json["cells"]
        assert f"the {word}".encode() in members(tmp_path / cell["wheel"])["ops/libops.so"]
        assert f"direct_cache_hit\t{hits}\n" in run(ccache, "--print-stats", env=variables).stdout


@pytest.mark.full
def test_torchsort_for_two_torches_reaches_a_user_through_pip(tmp_path):
    # An index of torch alone, so that what each release requires comes from the installer's own.
    (tmp_path / "torches").mkdir()
    for wheel in (*cuda_set().glob("torch-*"), published_wheel("torch==2.16.0")):
        (tmp_path / "torches" / wheel.name).symlink_to(wheel)
    links = ["--index-url", tmp_path / "torches"]
    flags = ["--installer", "uv", "--torch", "2.14,2.16", "--gpu", "9.0", "--json"]
    cells = felloe("build", published_sdist("torchsort==0.1.10"), *links, *flags, cwd=tmp_path).json["cells"]
    assert [Path(cell["wheel"]).name.endswith("-manylinux_2_28_x86_64.whl") for cell in cells] == [True, True]
    felloe("index", "wheelhouse", "-o", "site", "--per-torch", cwd=tmp_path)
    user = torch_environment(tmp_path / "user", "2.14.1")
    index = (tmp_path / "site/cu130torch2.14.1").as_uri()
    run(sys.executable, "-m", "pip", "--python", user, "install", "torchsort", "--index-url", index)
    code = (
        "import torch, torchsort as t; print(t.soft_rank(torch.tensor([[8., 0., 5.]]), 'l2', 0.01).round())"
    )
    assert run(user, "-c", f"{code}; import torchsort.isotonic_cuda").stdout == "tensor([[3., 1., 2.]])\n"


@pytest.mark.full
def test_the_cuda_template_builds(tmp_path):
    felloe("new", tmp_path / "myops", "--extension", "myops", "--sdk", "cuda")
    flags = ["--index-url", cuda_set(), "--installer", "uv", "--torch", "2.14", "--gpu", "9.0", "--json"]
    (cell,) = felloe("build", "myops", *flags, cwd=tmp_path).json["cells"]
    assert "+cu130torch2.10andhigher-py3-none-manylinux_2_28" in cell["wheel"]


@pytest.mark.full
def test_the_template_builds_for_a_python_from_conda_forge(tmp_path):
    felloe("new", tmp_path / "myops", "--extension", "myops")
    house = tmp_path / "house"
    run(
        sys.executable,
        "-m",
        "pip",
        "download",
        "-q",
        "--no-deps",
        "--python-version",
        "3.12",
        "-d",
        house,
        "torch==2.12.1",
    )
    flags = ["--index-url", house, "--installer", "uv", "--torch", "2.12", "--python", "3.12", "--json"]
    (cell,) = felloe("build", "myops", *flags, cwd=tmp_path).json["cells"]
    assert "+torch2.10andhigher-py3-none-manylinux_2_28" in cell["wheel"]
