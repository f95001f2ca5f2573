"""The resolver against the real loaders, on generated graphs."""

import os
import random
import re
import shutil

import pytest

from felloe.platforms import HostFiles, Loaded
from felloe.platforms.linux import ElfLoader, SystemLibraries
from support.commands import run
from support.native import compile_c, library
from support.rigs import require

FOLDERS = ["a", "b", "c", "a/deep"]
NAMES = [f"libn{number}.so" for number in range(5)]
# Prints what the loader loaded, in its order, or the name that it could not find.
PROBE = r"""#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
static int show(struct dl_phdr_info *info, size_t size, void *data) { puts(info->dlpi_name); return 0; }
int main(int count, char **words) {
    if (dlopen(words[1], RTLD_NOW)) dl_iterate_phdr(show, 0); else printf("failed %s", dlerror());
}"""


@pytest.fixture(scope="module", params=["gcc", "musl-gcc"])
def rig(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rig")
    probe = compile_c(folder / "probe", PROBE, cc=request.param)
    blank = compile_c(folder / "blank.o", "", "-c", "-fPIC")
    for name in NAMES:
        run("ld", "-shared", blank, "-o", folder / name)
    foreign = library(folder / "foreign.so", flags=["-nostdlib"], cc="aarch64-linux-gnu-gcc")
    return folder, probe, foreign, request.param == "musl-gcc"


def search_path(rng, root, folder):
    entries = []
    for target in rng.sample(FOLDERS, rng.choice([1, 2, 3, 4, 4])):
        route = os.path.relpath(root / target, root / folder)
        entries.append(
            rng.choice(
                [f"{root}/{target}", f"$ORIGIN/{route}", f"${{ORIGIN}}/{route}", f"$ORIGIN/none/../{route}"]
            )
        )
    return ":".join(entries)


def generate(rng, root, rig):
    stubs, _, foreign, musl = rig
    for folder in FOLDERS:
        (root / folder).mkdir(parents=True)

    def link(path, needs, soname):
        flags = [f"-l:{name}" for name in needs] + (["-soname", soname] if soname else [])
        if kind := rng.choice(["--disable-new-dtags", "--disable-new-dtags", "--enable-new-dtags", None]):
            flags += [kind, "-rpath", search_path(rng, root, path.parent.relative_to(root))]
        run("ld", "-shared", stubs / "blank.o", f"-L{stubs}", *flags, "-o", path)

    for name in NAMES:
        real = None
        for folder in rng.sample(FOLDERS, rng.choice([2, 3, 4])):
            path, chance = root / folder / name, rng.random()
            # musl stops at a file for another machine, where glibc goes on.
            if chance < 0.12 and not musl:
                shutil.copy(foreign, path)
            elif chance < 0.25 and real:
                path.symlink_to(real)
            else:
                others = [other for other in NAMES if other != name]
                link(
                    real := path,
                    rng.sample(others, rng.choice([0, 1, 1, 2])),
                    rng.choice([name, name, None, rng.choice(NAMES)]),
                )
    link(root / "a/top.so", rng.sample(NAMES, 3), None)
    return [str(root / folder) for folder in rng.sample(FOLDERS, rng.choice([0, 1, 2]))]


@pytest.mark.parametrize("seeds", [range(60), pytest.param(range(60, 600), marks=pytest.mark.full)], ids=str)
def test_the_model_loads_what_the_real_loader_loads(tmp_path, rig, seeds):
    outcomes = set()
    for seed in seeds:
        root = tmp_path / str(seed)
        library_path = generate(random.Random(seed), root, rig)
        top = str(root / "a/top.so")
        real = run(
            rig[1], top, env={"LD_LIBRARY_PATH": ":".join(library_path)} if library_path else {}
        ).stdout

        files = HostFiles()
        loader = ElfLoader(files, musl=rig[3], library_path=tuple(library_path))
        edges = list(loader.load(Loaded(top, files.lookup(top))))
        if missing := [edge.name for edge in edges if edge.found is None]:
            assert real.startswith("failed") and re.search(r"libn\d\.so", real)[0] == missing[0], seed
        else:
            loaded = [os.path.realpath(line) for line in real.splitlines() if "libn" in line]
            assert loaded == list(dict.fromkeys(edge.found.node.location for edge in edges)), seed
        outcomes.add(bool(missing))
        shutil.rmtree(root)
    assert outcomes == {True, False}


def test_the_systems_cache_is_read_as_ldconfig_prints_it():
    printed = re.findall(
        r"^\s+(\S+) \(libc6,x86-64\) => (\S+)$", run(require("/sbin/ldconfig"), "-p").stdout, re.MULTILINE
    )
    system = SystemLibraries("x86_64", musl=False)
    assert len(printed) > 20
    for name, path in printed:
        assert path in system.paths(name)
