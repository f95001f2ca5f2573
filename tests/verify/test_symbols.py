"""Undefined symbols are bound as the real loader binds them."""

import pytest

from support import sdks, windows
from support.commands import felloe, run
from support.manual import read_page
from support.native import compile_c, library, opener_source
from support.rigs import require
from support.verifying import cxx_library, load_error, verdicts, verified
from support.wheels import make_wheel, unpack

CALLS_F = "int f(void); int ext(void) { return f(); }"
F = "int f(void) { return 1; }"
G = "int g(void) { return 1; }"
OLD_F = 'int old(void) { return 1; } __asm__(".symver old, f@%s");'


def build(path, source, versions="", **options):
    flags = options.pop("flags", [])
    if versions:
        flags = [*flags, f"-Wl,--version-script={sdks.write(path.with_suffix('.map'), versions)}"]
    return library(path, source=source, flags=flags, **options)


# The extension's source; the library as it was linked against; and the library as it is shipped.
PAIRS = {
    "present": (CALLS_F, (F,), (F,), True),
    "dropped": (CALLS_F, (F,), (G,), False),
    "variable dropped": ("extern int v; int ext(void) { return v; }", ("int v;",), (G,), False),
    "hidden": (CALLS_F, (F,), (F + G, "{ global: g; local: *; };"), False),
    "only imported there": (
        CALLS_F,
        (F,),
        ("__attribute__((weak)) int f(); int g() { return f(); }",),
        False,
    ),
    "weak reference": (f"__attribute__((weak)) {CALLS_F}", (F,), (G,), True),
    "weak definition": (CALLS_F, (F,), (f"__attribute__((weak)) {F}",), True),
    "same version": (CALLS_F, (F, "A { f; };"), (F, "A { f; };"), True),
    "moved to another version": (CALLS_F, (F, "A { f; };"), (F + G, "A { g; }; B { f; };"), False),
    "version gone": (CALLS_F, (F, "A { f; };"), (F, "B { f; };"), False),
    "kept as an old version": (CALLS_F, (F, "B { f; };"), (G + OLD_F % "B", "A { g; }; B { };"), True),
    "lost its version": (CALLS_F, (F, "A { f; };"), (F + G, "A { g; };"), True),
    "gained a version": (CALLS_F, (F,), (F + G, "A { g; }; B { f; };"), True),
    "only the oldest version": (CALLS_F, (F,), (G + OLD_F % "A", "A { }; B { g; };"), True),
    "only a later, retired version": (CALLS_F, (F,), (G + OLD_F % "B", "A { g; }; B { };"), False),
    "named and never used": ('__asm__(".globl f"); int ext(void) { return 1; }', (F,), (G,), True),
    "libm without -lm": ("double cbrt(double); double ext(double x) { return cbrt(x); }", (G,), (G,), True),
    "Python's": ("void *PyLong_FromLong(long); void *ext() { return PyLong_FromLong(1); }", (G,), (G,), True),
    "libstdc++ left out": ("void *_Znwm(long); void *ext() { return _Znwm(1); }", (G,), (G,), False),
}


@pytest.mark.parametrize("case", PAIRS)
def test_the_verdict_is_the_loaders(tmp_path, case):
    source, linked, shipped, loads = PAIRS[case]
    needs = [build(tmp_path / "old/libx.so", *linked)]
    files = {
        "demo/ext.so": library(tmp_path / "ext.so", source=source, needs=needs, runpath="$ORIGIN"),
        "demo/libx.so": build(tmp_path / "new/libx.so", *shipped),
    }
    wheel = make_wheel(tmp_path, files)
    assert (load_error(unpack(wheel, tmp_path / "site") / "demo/ext.so") == "") == loads
    expected = "symbol-version-missing" if case == "version gone" else "symbol-missing"
    assert verdicts(wheel) == ([] if loads else [("error", expected)])


@pytest.mark.parametrize(
    "case", ["present", "dropped", "moved to another version", "only the oldest version"]
)
def test_musl_ignores_versions(tmp_path, case):
    source, linked, shipped, _ = PAIRS[case]
    needs = [build(tmp_path / "old/libx.so", *linked, cc="musl-gcc")]
    files = {
        "demo/ext.so": library(
            tmp_path / "ext.so", source=source, needs=needs, runpath="$ORIGIN", cc="musl-gcc"
        ),
        "demo/libx.so": build(tmp_path / "new/libx.so", *shipped, cc="musl-gcc"),
    }
    wheel = make_wheel(tmp_path, files, tag="py3-none-musllinux_1_2_x86_64")
    opener = "#include <dlfcn.h>\nint main(int n, char **words) { return !dlopen(words[1], RTLD_NOW); }"
    program = compile_c(tmp_path / "open", opener, cc="musl-gcc")
    loads = run(program, unpack(wheel, tmp_path / "site") / "demo/ext.so", status=None).status == 0
    assert loads == (case in ("present", "moved to another version"))
    assert verdicts(wheel) == ([] if loads else [("error", "symbol-missing")])


def test_a_library_may_use_what_its_loader_and_its_siblings_define(tmp_path):
    user = library(tmp_path / "libuser.so", source="int f(void), g(void); int user() { return f() + g(); }")
    sibling = build(tmp_path / "libsibling.so", G)

    def wheel_of(source, *needs):
        extension = library(tmp_path / "_ext.so", source=source, needs=needs, runpath="$ORIGIN")
        return make_wheel(tmp_path, {f"demo/{path.name}": path for path in (extension, user, sibling)})

    assert verified(wheel_of(F, user, sibling)) == [] and load_error(tmp_path / "_ext.so") == ""
    (found,) = verified(wheel_of(F, user))
    assert "undefined symbol: g" in load_error(tmp_path / "_ext.so")
    assert (found.code, found.path) == ("symbol-missing", "demo/libuser.so")
    assert "demo/libsibling.so defines, and is not linked to that library:\n    g" in found.message


def test_code_that_loads_with_rtld_global_leaves_a_symbol_unchecked(tmp_path):
    files = {
        "demo/_ext.so": library(tmp_path / "_ext.so", source=CALLS_F),
        "demo/libf.so": build(tmp_path / "libf.so", F),
    }
    assert verdicts(make_wheel(tmp_path, files)) == [("error", "symbol-missing")]
    files["demo/__init__.py"] = "import ctypes\nctypes.CDLL(__path__[0] + '/libf.so', ctypes.RTLD_GLOBAL)\n"
    assert verdicts(make_wheel(tmp_path, files)) == [("note", "not-checked")]


def test_a_library_that_is_opened_by_name_may_use_what_its_opener_loaded(tmp_path):
    files = {
        "demo/libhost.so": library(tmp_path / "libhost.so", source=opener_source("host", "libkernels.so")),
        "demo/libkernels.so": library(tmp_path / "libkernels.so", source=CALLS_F),
    }
    assert verdicts(make_wheel(tmp_path, files)) == [("note", "symbol-missing")]
    assert (
        verdicts(make_wheel(tmp_path, files | {"demo/libcore.so": build(tmp_path / "libcore.so", F)})) == []
    )


C10 = "#include <string>\nnamespace c10 { int kept() { return 1; } %s }"
OPS = "#include <string>\nnamespace c10 { %s; } int op() { return c10::%s; }"


def torch_and_extension(folder, defined, declared, call, *flags, needs=()):
    c10 = cxx_library(folder / "libc10.so", C10 % defined, *needs)
    ops = cxx_library(folder / "_ops.so", OPS % (declared, call), c10, *flags)
    torch = make_wheel(folder / "torch", {"torch/lib/libc10.so": c10}, name="torch", version="2.13.0")
    return torch, make_wheel(
        folder, {"moe/_ops.so": ops, "moe/_more.so": ops}, name="moe", requires=["torch==2.13.0"]
    )


def test_another_torch_is_named_with_the_symbol_its_users_and_its_library(tmp_path):
    torch, moe = torch_and_extension(tmp_path, "int state(long) { return 1; }", "int state(int)", "state(1)")
    lines = felloe("verify", moe, "--with", torch, status=1).stdout.splitlines()[:6]
    assert "\n".join(lines) in read_page("guides/verify")
    assert lines == [
        "error[symbol-missing]: moe:moe/_more.so: it needs symbols that torch:torch/lib/libc10.so lacks, "
        "so it was likely built against another torch than 2.13.0:",
        "    c10::state(int)  (it has c10::state(long))",
        "in these files:",
        "  moe:moe/_more.so",
        "  moe:moe/_ops.so",
        "hint: rebuild moe against torch 2.13.0, or install the one it was built for",
    ]


def test_the_other_cxx_abi_is_named(tmp_path):
    torch, moe = torch_and_extension(
        tmp_path,
        "int warn(const std::string &) { return 1; }",
        "int warn(const std::string &)",
        'warn("x")',
        "-D_GLIBCXX_USE_CXX11_ABI=0",
    )
    (found,) = verified(moe, torch)
    assert "the other C++ ABI" in found.message and "c10::warn(std::string const&)" in found.message
    assert found.hint == "rebuild moe with _GLIBCXX_USE_CXX11_ABI=1"


def test_a_provider_that_was_not_given_is_said_to_be_unchecked(tmp_path):
    _, moe = torch_and_extension(tmp_path, "", "int gone()", "gone()")
    (found,) = verified(moe)
    assert (found.severity, found.code) == ("note", "library-from-requirement")
    assert "symbols were not checked" in found.message and "--with" in found.hint


def test_torchs_own_absent_libraries_hide_no_symbol_of_torch(tmp_path):
    needs = [library(tmp_path / "libcudart.so.13")]
    torch, moe = torch_and_extension(tmp_path, "", "int gone()", "gone()", needs=needs)
    assert verdicts(moe, with_=[torch]) == [("error", "symbol-missing")]
    torch, moe = torch_and_extension(tmp_path, "", 'extern "C" int cudart()', "cudart()", needs=needs)
    (found,) = verified(moe, with_=[torch])
    assert found.code == "not-checked" and "libcudart.so.13" in found.message


def test_damaged_tables_are_reported_as_not_checked(tmp_path):
    x = build(tmp_path / "libx.so", F)
    extension = library(tmp_path / "ext.so", source=CALLS_F, needs=[x], runpath="$ORIGIN")
    run("objcopy", "--dump-section", f".gnu.hash={tmp_path}/table", x, tmp_path / "copy")
    table = (tmp_path / "table").read_bytes()
    damaged = x.read_bytes().replace(table, b"\xff" * len(table))
    wheel = make_wheel(tmp_path, {"demo/ext.so": extension, "demo/libx.so": damaged})
    assert verdicts(wheel) == [("warning", "not-checked")]


# How the DLL that is shipped exports what was `f` and ordinal 7 when the extension was linked.
DLLS = {
    "present": ("f\ng @7 NONAME", None),
    "name dropped": ("g @7 NONAME", "f"),
    "ordinal dropped": ("f @1\ng @2", "#7"),
    "forwarded": ("f = other.h\ng @7 NONAME", None),
    "forwarded to nothing": ("f = other.absent\ng @7 NONAME", "f"),
}


def test_windows_binds_by_name_ordinal_and_forwarder(tmp_path):
    def x_dll(folder, exports):
        definition = sdks.write(folder / "x.def", f"LIBRARY x.dll\nEXPORTS\n{exports}\n")
        source = G if "f =" in exports else F + G
        return windows.dll(
            folder / "x.dll", source=source, flags=[definition, f"-Wl,--out-implib={folder}/x.a"]
        )

    x_dll(tmp_path / "linked", DLLS["present"][0])
    calls = "int f(void), g(void); int ext(void) { return f() + g(); }"
    files = {
        "demo/ext.dll": windows.dll(tmp_path / "ext.dll", source=calls, flags=[tmp_path / "linked/x.a"]),
        "demo/other.dll": windows.dll(tmp_path / "other.dll", source="int h(void) { return 1; }"),
    }
    for case, (exports, missing) in DLLS.items():
        folder = tmp_path / case
        wheel = make_wheel(folder, files | {"demo/x.dll": x_dll(folder, exports)}, tag=windows.TAG)
        unpack(wheel, folder)
        found = [(each.code, each.message.rpartition(" ")[2]) for each in verified(wheel)]
        assert found == ([("symbol-missing", missing)] if missing else []), case

    # Wine loads such a DLL and fails at the call, so each is called in a process of its own.
    require("wine")
    call = "import ctypes, os, sys; os.add_dll_directory(os.getcwd()); print(ctypes.CDLL('ext.dll').ext())"
    for case, (_, missing) in DLLS.items():
        outcome = windows.wine_python("-c", call, cwd=tmp_path / case / "demo", status=None)
        assert (outcome.stdout.strip() == "2") == (missing is None), case
