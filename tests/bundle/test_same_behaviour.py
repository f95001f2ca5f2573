"""What ran before bundling runs the same afterwards, or felloe says why not."""

import os
import random
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import felloe
from support import sdks
from support.bundling import added, bundled, opening, reported, warnings
from support.commands import felloe as command
from support.commands import run
from support.native import call, compile_c, dynamic, library
from support.sdks import wheel_needing
from support.wheels import install, make_wheel, members


def user_of(path, need, **options):
    return library(
        path, source="int k(void); int ext(void) { return k(); }", needs=[need], soname=False, **options
    )


@pytest.mark.parametrize("build_tree", ["same folders", "other folders", "gone"])
def test_each_extension_gets_the_variant_that_its_build_path_named(tmp_path, build_tree):
    files = {}
    for value, variant in enumerate(["cpu", "avx"], 1):
        folder = tmp_path / "build" / (f"out{value}" if build_tree == "other folders" else variant)
        files[f"demo/{variant}/libk.so"] = library(folder / "libk.so", value=value)
        files[f"demo/_{variant}.so"] = user_of(tmp_path / f"{variant}.so", folder / "libk.so", rpath=folder)
    wheel = make_wheel(tmp_path, files)
    if build_tree == "gone":
        shutil.rmtree(tmp_path / "build")
    result, site = bundled(wheel)
    assert [call(site / f"demo/_{variant}.so", "ext") for variant in ("cpu", "avx")] == [1, 2]
    assert added(result) == [] and warnings(result) == []


def test_a_namesake_in_the_wheel_does_not_replace_what_the_loader_chose(tmp_path):
    chosen = library(tmp_path / "sdk/libk.so", value=1)
    files = {"demo/other/libk.so": library(tmp_path / "x/libk.so", value=2)}
    files["demo/other/user.so"] = user_of(tmp_path / "user.so", chosen, rpath="$ORIGIN")
    files["demo/ext.so"] = user_of(tmp_path / "ext.so", chosen, rpath=chosen.parent)
    _, site = bundled(make_wheel(tmp_path, files), remove=[chosen.parent])
    assert (call(site / "demo/ext.so"), call(site / "demo/other/user.so", "ext")) == (1, 2)


def test_a_choice_that_nothing_decides_stops_the_run(tmp_path):
    files = {f"demo/{n}/libk.so": library(tmp_path / f"{n}/libk.so", value=n) for n in (1, 2)}
    files["demo/ext.so"] = user_of(tmp_path / "ext.so", files["demo/1/libk.so"])
    words = ["bundle", make_wheel(tmp_path, files), "-w", tmp_path / "out"]
    assert "demo/1/libk.so, demo/2/libk.so" in command(*words, status=1).stderr
    assert not (tmp_path / "out").exists()
    command(*words, "--ignore", "library-ambiguous")


def test_a_tree_keeps_the_folders_that_its_search_paths_named(tmp_path):
    lib = tmp_path / "rocm/lib"
    library(lib / "plugins/libx.so", source="int plugin(void) { return 41; }")
    source = opening("acme", 'sprintf(name, "lib%s.so", getenv("X") ?: "x")')
    wheel = wheel_needing(
        tmp_path, library(lib / "libacme.so.1", source=source, rpath=lib / "plugins"), rpath=lib
    )
    _, site = bundled(wheel, sdk=[f"rocm={lib.parent}"], tree=True, remove=[lib])
    assert call(site / "demo/ext.so") == 42


@pytest.mark.parametrize("options", [{"tree": True}, {"include": ["libstdc++.so*"]}], ids=str)
def test_a_newer_libstdcxx_works_after_the_systems_is_loaded(tmp_path, options):
    lib = tmp_path / "rocm/lib"
    script = sdks.write(tmp_path / "versions", "CXXABI_1.3.99 { global: newest; };")
    runtime = library(
        lib / "libstdc++.so.6",
        source="int newest(void) { return 41; }",
        flags=[f"-Wl,--version-script={script}"],
    )
    acme = library(
        lib / "libacme.so.1",
        source="int newest(void); int acme(void) { return newest(); }",
        needs=[runtime],
        rpath="$ORIGIN",
    )
    result, site = bundled(
        wheel_needing(tmp_path, acme, rpath=lib), sdk=[f"rocm={lib.parent}"], remove=[lib], **options
    )
    code = "import ctypes, sys; ctypes.CDLL('libstdc++.so.6'); print(ctypes.CDLL(sys.argv[1]).ext())"
    assert run(sys.executable, "-S", "-c", code, site / "demo/ext.so").stdout == "42\n"
    assert "manylinux" in result.path.name


def test_a_glob_that_matches_only_system_libraries_says_so(tmp_path):
    (finding,) = reported(bundled(wheel_needing(tmp_path), include=["libm.so.*"])[0], "pattern-unused")
    assert "matched only libm.so.6" in finding.message


def test_a_host_coupled_library_keeps_its_name_and_draws_a_warning(tmp_path):
    verbs = library(tmp_path / "host/libibverbs.so.1")
    result, _ = bundled(wheel_needing(tmp_path, verbs, rpath=verbs.parent))
    assert added(result) == ["demo.libs/libibverbs.so.1"]
    assert "--exclude libibverbs.so.1" in reported(result, "host-coupled")[0].hint


@pytest.mark.parametrize("evidence", ["a program opens plug-ins", "it starts Python"])
def test_a_library_that_embeds_python_keeps_libpython(tmp_path, evidence):
    python = library(
        tmp_path / "libpython3.11.so.1.0", source="void Py_Initialize(void) {} void Py_X(void) {}"
    )
    symbol = "Py_Initialize" if evidence == "it starts Python" else "Py_X"
    files = {
        f"demo/{name}.so": library(
            tmp_path / f"{name}.so",
            source=f"void {symbol}(void); void {function}(void) {{ {symbol}(); }}",
            needs=[python],
        )
        for name, function in (("plug", "run"), ("module", "PyInit_module"))
    }
    if evidence == "a program opens plug-ins":
        source = "#include <dlfcn.h>\nint main(int n, char **words) { return !dlopen(words[1], 2); }"
        files["demo/tool"] = compile_c(tmp_path / "tool", source)
    _, site = bundled(make_wheel(tmp_path, files))
    assert python.name in dynamic(site / "demo/plug.so")["NEEDED"]
    assert python.name not in dynamic(site / "demo/module.so")["NEEDED"]


def test_a_launcher_restores_the_signals_that_python_ignores(tmp_path):
    x = library(tmp_path / "sdk/libx.so.1")
    source = "#include <stdio.h>\nint x(void);"
    source += 'int main(void) { for (int n = 0; n < 9999999; n++) printf("%d\\n", x()); }'
    tool = compile_c(tmp_path / "tool", source, x)
    result, _ = bundled(make_wheel(tmp_path, {"demo-1.0.data/scripts/tool": tool}), add_path=[x.parent])
    python = install(tmp_path / "env", result.path)
    with subprocess.Popen([python.with_name("tool")], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"1\n"
        process.stdout.close()
    assert process.returncode == -signal.SIGPIPE


def test_a_module_that_is_named_for_musl_gets_a_musllinux_tag(tmp_path):
    module = library(tmp_path / "m.so", soname=False, flags=["-nostdlib"])
    wheel = make_wheel(
        tmp_path, {"m.cpython-312-x86_64-linux-musl.so": module}, tag="cp312-cp312-linux_x86_64"
    )
    assert bundled(wheel)[0].path.name.endswith("-musllinux_1_2_x86_64.whl")
    with pytest.raises(felloe.Error, match="musl"):
        bundled(wheel, plat="manylinux_2_28_x86_64")


def test_a_wheel_whose_binaries_are_all_for_another_machine_draws_a_warning(tmp_path):
    foreign = library(tmp_path / "libx.so.1", cc="aarch64-linux-gnu-gcc")
    result, _ = bundled(make_wheel(tmp_path, {"demo/libx.so.1": foreign}))
    assert [code for code, _ in warnings(result)] == ["wrong-architecture"]


@pytest.mark.parametrize("code", ["tag-not-earned", "isa-level"])
def test_ignoring_a_finding_does_not_change_the_computed_tag(tmp_path, code):
    wheel = make_wheel(tmp_path, {"demo/ext.so": library(tmp_path / "ext.so", source=opening("ext", ""))})
    assert bundled(wheel, ignore=[code])[0].path.name == bundled(wheel)[0].path.name
    assert "manylinux1" not in bundled(wheel, ignore=[code])[0].path.name


def test_a_missing_library_is_a_finding_of_the_failed_run(tmp_path):
    wheel = wheel_needing(tmp_path, library(tmp_path / "gone/libx.so.1"))
    (finding,) = command("bundle", wheel, "--json", "--dry-run", status=2).json["findings"]
    assert (finding["code"], finding["path"]) == ("library-missing", "demo/ext.so")


def test_a_build_path_goes_unless_an_excluded_library_lies_there(tmp_path):
    x = library(tmp_path / "host/libx.so.1")
    files = {"demo/plain.so": library(tmp_path / "plain.so", rpath="/build/lib")}
    _, site = bundled(wheel_needing(tmp_path, x, rpath=x.parent, files=files), exclude=[x.name])
    assert dynamic(site / "demo/plain.so")["RPATH"] == []
    assert call(site / "demo/ext.so") == 2


def test_a_runpath_that_only_loses_a_build_path_stays_a_runpath(tmp_path):
    files = {"demo/plain.so": library(tmp_path / "plain.so", runpath="$ORIGIN:/build/lib")}
    _, site = bundled(make_wheel(tmp_path, files))
    found = dynamic(site / "demo/plain.so")
    assert (found["RPATH"], found["RUNPATH"]) == ([], ["$ORIGIN"])


def test_strip_needs_no_binutils(tmp_path):
    wheel = make_wheel(tmp_path, {"demo/ext.so": library(tmp_path / "ext.so", flags=["-g3"])})
    outcome = command("bundle", wheel, "--strip", "--dry-run", env={"PATH": ""})
    assert "stripped" in outcome.stdout


def test_runs_that_edit_one_wheel_in_place_keep_every_edit(tmp_path):
    files = {f"demo/{n}.so": library(tmp_path / "x.so") for n in range(4)} | {
        "demo/data": os.urandom(1 << 22)
    }
    wheel = make_wheel(tmp_path / "dist", files)

    def edit(n):
        felloe.relocate_wheel(
            wheel, felloe.RelocateOptions(in_place=True, set_rpath=f"demo/{n}.so=$ORIGIN/EDIT")
        )

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(edit, range(4)))
    assert sum(b"$ORIGIN/EDIT" in data for data in members(wheel).values()) == 4


FOLDERS = ["sdk/a", "sdk/b", "build/demo/cpu", "build/demo/avx"]
NAMES = [f"libn{number}.so" for number in range(4)]


def generate(rng, root):
    """Build namesakes in an SDK and in a build tree, and extensions that reach them by search paths."""

    def link(path, number, value):
        later = list(range(number + 1, len(NAMES)))
        needs = rng.sample(later, min(len(later), rng.choice([0, 1, 1, 2])))
        opened = rng.choice(later) if later and rng.random() < 0.3 else None
        declarations = "".join(f"int n{need}(void);" for need in needs)
        body = f"long sum = {value}" + "".join(f" + 7L * n{need}()" for need in needs) + ";"
        if opened is not None:
            body += f"""void *handle = dlopen("{NAMES[opened]}", RTLD_NOW);
            if (!handle) _exit(3);
            sum += 31L * ((int (*)(void))dlsym(handle, "n{opened}"))();"""
        function = f"n{number}" if number >= 0 else "ext"
        source = f"#include <dlfcn.h>\n#include <unistd.h>\n{declarations}"
        source += f"int {function}(void) {{ {body} return sum % 1000003; }}"
        folders = [root / folder for folder in rng.sample(FOLDERS, rng.choice([2, 3, 4]))]
        kinds = ["rpath", "runpath"] + ["none"] * (number >= 0)
        search_path = {rng.choice(kinds): ":".join(map(str, folders))}
        search_path.pop("none", None)
        library(path, source=source, needs=[stubs[need] for need in needs], soname=number >= 0, **search_path)

    stubs = {}
    for number in reversed(range(len(NAMES))):
        for folder in rng.sample(FOLDERS, rng.choice([1, 2, 3])):
            stubs[number] = root / folder / NAMES[number]
            link(stubs[number], number, rng.randrange(1, 1000))
    for name in ("one", "two"):
        link(root / f"build/demo/{name}.so", -1, 0)


def outcome_of(extension):
    code = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).ext())"
    outcome = run(sys.executable, "-S", "-I", "-c", code, extension, status=None)
    return None if outcome.status else outcome.stdout


@pytest.mark.parametrize("seeds", [range(14), pytest.param(range(14, 300), marks=pytest.mark.full)], ids=str)
def test_generated_graphs_run_as_the_real_loader_ran_them(tmp_path, seeds):
    compared = 0
    for seed in seeds:
        root = tmp_path / str(seed)
        generate(random.Random(seed), root)
        before = {name: outcome_of(root / f"build/demo/{name}.so") for name in ("one", "two")}
        working = [name for name, outcome in before.items() if outcome]
        libraries = (root / "build").glob("demo/*/*.so")
        files = {str(path.relative_to(root / "build")): path for path in libraries}
        files |= {f"demo/{name}.so": root / f"build/demo/{name}.so" for name in working}
        try:
            result, site = bundled(make_wheel(root, files), remove=list(root.glob("[sb]*")))
        except felloe.Error:
            continue
        if not warnings(result):
            assert {name: outcome_of(site / f"demo/{name}.so") for name in working} == {
                name: before[name] for name in working
            }, seed
            compared += len(working)
    assert compared >= len(seeds) // 3


def test_a_new_search_path_keeps_the_order_that_chose_between_namesakes(tmp_path):
    demo = tmp_path / "build/demo"
    only = library(demo / "avx/libonly.so", value=1)
    chosen, passed_over = (
        library(demo / kind / "libboth.so", value=n) for kind, n in (("cpu", 20), ("avx", 300))
    )
    module = library(demo / "ext.so", value=0, needs=[only, chosen], runpath=f"{demo}/cpu:{demo}/avx")
    assert outcome_of(module) == "21\n"
    files = {str(path.relative_to(demo.parent)): path for path in (only, chosen, passed_over, module)}
    _, site = bundled(make_wheel(tmp_path, files), remove=[demo.parent])
    assert outcome_of(site / "demo/ext.so") == "21\n"


def test_a_need_for_pyfpe_earns_no_tag(tmp_path):
    module = library(tmp_path / "m.so", source="extern int PyFPE_jbuf; int m(void) { return PyFPE_jbuf; }")
    result, _ = bundled(make_wheel(tmp_path, {"m.so": module}))
    assert result.path.name.endswith("-linux_x86_64.whl") and "PyFPE_jbuf" in warnings(result)[0][1]
