"""With no run: `--include` for data and folders, `--set-env`, and what the summary says was left behind."""

import shutil

import pytest

from support import sdks, windows
from support.bundling import install_as_conda
from support.commands import felloe, run
from support.native import library, program
from support.watching import (
    acme,
    added,
    answer_of,
    bundle,
    hidden,
    plugin,
    python_in,
    table,
    warnings,
    wheel_using,
)
from support.wheels import install, make_wheel, members, unpack

BY_VARIABLE = 'return number_in(text("%s/t", setting("ACME_DATA", "SDK/share/acme")));'


def findings(result, code):
    return [finding for finding in result["findings"] if finding["code"] == code]


def with_variable(folder):
    table(folder / "sdk/share/acme/t")
    return wheel_using(folder, acme(folder / "sdk/lib", BY_VARIABLE.replace("SDK", str(folder / "sdk"))))


@pytest.mark.parametrize(
    "pattern",
    [
        "../share/acme",
        "share/acme/",
        "share/acme/*",
        "share/**/t.db",
        "t.db",
        "*.db",
        "acme",
        "sdk/share",
        "{}/sdk/share/acme",
    ],
)
def test_data_keeps_its_place_however_it_is_named(tmp_path, pattern):
    table(tmp_path / "sdk/share/acme/t.db")
    body = f'return number_in(text("%s/%s", here(), {hidden("../share/acme/t.db")}));'
    wheel = wheel_using(tmp_path, acme(tmp_path / "sdk/lib", body))
    result = bundle(wheel, "--include", pattern.format(tmp_path), cwd=tmp_path)
    shutil.rmtree(tmp_path / "sdk")
    assert answer_of(result, tmp_path) == 42 and len(added(result)) == 2


@pytest.mark.parametrize("pattern", ["../kit", "kit/deep/*", "kit/deep/*.so", "{}/sdk/kit"])
def test_libraries_in_a_folder_keep_their_place_and_bring_their_needs(tmp_path, pattern):
    lib = tmp_path / "sdk/lib"
    plugin(lib / "../kit/deep/one.so", needs=[library(tmp_path / "far/libdep.so.1")], rpath=tmp_path / "far")
    sdks.write(lib / "../kit/deep/libone.a")
    wheel = wheel_using(
        tmp_path, acme(lib, f'return plugins_in(text("%s/%s", here(), {hidden("../kit/deep")}));')
    )
    result = bundle(wheel, "--include", pattern.format(tmp_path))
    for folder in ("sdk", "far"):
        shutil.rmtree(tmp_path / folder)
    assert answer_of(result, tmp_path) == 42 and len(added(result)) == 3


def test_exclude_takes_files_out_of_a_folder_and_a_folder_that_is_absent_is_an_error(tmp_path):
    wheel = with_variable(tmp_path)
    table(tmp_path / "sdk/share/acme/large.tif")
    result = bundle(wheel, "--set-env", "ACME_DATA=share/acme", "--exclude", "*.tif")
    assert not any("tif" in path for path in added(result)) and warnings(result) == []
    assert (
        "share/none must be included"
        in bundle(wheel, "--include", "share/none", status=2, out="x")["error"]["message"]
    )


@pytest.mark.parametrize("path", ["../share/acme", "share/acme/", "{}/sdk/share/acme", "profile"])
def test_a_variable_by_flag_or_by_profile(tmp_path, path):
    wheel = with_variable(tmp_path)
    flags = ["--set-env", f"ACME_DATA={path.format(tmp_path)}"]
    if path == "profile":
        text = 'name = "acme"\n[[linux.companions]]\nlibrary = "libacme.so*"\n'
        text += 'set-env.ACME_DATA = "../share/acme"'
        flags = ["--sdk", sdks.write(tmp_path / "acme.toml", f"format = 1\n{text}")]
    result = bundle(wheel, *flags)
    assert findings(result, "embedded-path") == findings(result, "variable-shared") == []
    shutil.rmtree(tmp_path / "sdk")
    assert answer_of(result, tmp_path) == 42
    assert python_in(tmp_path / "site", "import demo, os; print('ACME_DATA' in os.environ)") == "False"
    again = felloe("bundle", result["path"], *flags, "--json", cwd=tmp_path).json["wheels"][0]
    assert again["changes"] == []


def test_a_variable_may_lead_to_the_wheels_own_data(tmp_path):
    files = members(with_variable(tmp_path))
    files = {name: data for name, data in files.items() if ".dist-info" not in name} | {"demo/data/t": "7"}
    result = bundle(make_wheel(tmp_path, files), "--set-env", "ACME_DATA=demo/data")
    assert answer_of(result, tmp_path) == 7


def test_a_shared_variable_draws_a_warning_and_another_wheel_does_not_take_it_for_the_users(tmp_path):
    for name, number in (("first", 1), ("second", 2)):
        folder = tmp_path / name
        table(folder / "sdk/share/acme/t", number)
        needed = acme(folder / "sdk/lib", BY_VARIABLE.replace("SDK", str(folder / "sdk")))
        result = bundle(
            wheel_using(folder, needed, name), "--set-env", "ACME_DATA=share/acme", "--share-env", "ACME_DATA"
        )
        assert [code for code, _ in warnings(result)] == ["variable-shared"]
        site = unpack(result["path"], tmp_path / "site")
    assert (
        python_in(site, "import first; a = first.answer(); import second; print(a, second.answer())") == "1 2"
    )


@pytest.mark.parametrize("value", ["ACME_DATA", "=x", "A B=x", "ACME_DATA=", "ACME_DATA=share/none"])
def test_a_bad_variable_is_refused(tmp_path, value):
    error = bundle(with_variable(tmp_path), "--set-env", value, status=2)["error"]
    assert value.rpartition("=")[2] in error["message"] and error["hint"]


def test_a_variable_on_windows(tmp_path):
    table(tmp_path / "sdk/share/acme/t")
    source = """#include <stdio.h>
    #include <windows.h>
    __declspec(dllexport) int acme(void) {
        char path[999]; int number = -1;
        if (!GetEnvironmentVariableA("ACME_DATA", path, 900)) return -2;
        FILE *file = fopen(strcat(path, "\\\\t"), "r");
        if (file) fscanf(file, "%d", &number);
        return number;
    }"""
    needed = windows.dll(tmp_path / "sdk/bin/acme.dll", source=source)
    init = "import ctypes, os\nanswer = ctypes.CDLL(os.path.dirname(__file__) + '/ext.dll').ext\n"
    files = {
        "demo/__init__.py": init,
        "demo/ext.dll": windows.dll(tmp_path / "ext.dll", needs=[needed], value=0),
    }
    wheel = make_wheel(tmp_path, files, tag="py3-none-win_amd64")
    result = bundle(wheel, "--add-path", needed.parent, "--set-env", "ACME_DATA=share/acme")
    shutil.rmtree(tmp_path / "sdk")
    site = unpack(result["path"], tmp_path / "site")
    assert windows.wine_python("-c", "import demo; print(demo.answer())", path=[site]).stdout.strip() == "42"


@pytest.mark.parametrize("name", ["dbghelp.dll", "DBGHELP.DLL", "DbgHelp.dll"])
def test_include_names_a_dll_in_any_case(tmp_path, name):
    windows.dll(tmp_path / "deps/dbghelp.dll")
    files = {"demo/__init__.py": "", "demo/ext.pyd": windows.dll(tmp_path / "ext.pyd")}
    wheel = make_wheel(tmp_path, files, tag="py3-none-win_amd64")
    assert "demo.libs/dbghelp.dll" in added(bundle(wheel, "--add-path", tmp_path / "deps", "--include", name))


def test_each_built_in_path_is_a_warning_whose_advice_works(tmp_path):
    sdk = tmp_path / "sdk"
    table(sdk / "share/acme/t", 40)
    plugin(sdk / "lib/engines/one.so", 2)
    body = f"""getenv("ACME_VERBOSE"); fopen("{sdk}/share/absent", "r");
        return number_in(text("%s/t", setting("ACME_DATA", "{sdk}/share/acme")))
            + plugins_in(setting("ACME_ENGINES", "{sdk}/lib/engines"));"""
    wheel = wheel_using(tmp_path, acme(sdk / "lib", body))
    found = findings(bundle(wheel), "embedded-path")
    assert [finding["severity"] for finding in found] == ["warning", "warning", "note"]
    assert f"{sdk}/share/absent" in found.pop()["message"]
    values = [finding["hint"].partition("--set-env ")[2].partition(",")[0] for finding in found]
    result = bundle(wheel, *(f"--set-env={value}" for value in values))
    shutil.rmtree(sdk)
    assert answer_of(result, tmp_path) == 42 and warnings(result) == []


def test_what_is_left_behind_is_listed_by_folder_with_flags_that_work(tmp_path):
    prefix = tmp_path / "prefix"
    needed = acme(prefix / "lib", "return 42;")
    kept = ["share/acme/a.db", "share/acme/deep/b.db", "libexec/acme/tool"]
    idle = [
        "include/acme.h",
        "share/doc/acme/a.txt",
        "share/bash-completion/completions/acme",
        "lib/libacme.a",
        "bin/acme",
    ]
    install_as_conda(
        prefix, "acme", "1", [needed, *(sdks.write(prefix / name, "1234") for name in kept + idle)]
    )
    install_as_conda(prefix, "other", "1", [table(prefix / "share/other/t")])
    wheel = wheel_using(tmp_path, needed)
    (note,) = findings(bundle(wheel), "left-behind")
    assert note["details"] == [
        "--include ../share/acme  (2 files, 8 B)",
        "--include ../libexec/acme  (1 file, 4 B)",
    ]
    result = bundle(wheel, *(word for line in note["details"] for word in line.split()[:2]))
    assert len(added(result)) == 4 and findings(result, "left-behind") == []


def test_many_licences_take_one_line_and_warnings_come_last(tmp_path):
    prefix = tmp_path / "prefix"
    needs = [library(prefix / f"lib/libpart{number}.so.1") for number in range(6)]
    for number, part in enumerate(needs):
        install_as_conda(prefix, f"part{number}", "1", [part])
    table(prefix / "share/acme/t")
    needed = acme(prefix / "lib", BY_VARIABLE.replace("SDK", str(prefix)), needs=needs)
    install_as_conda(prefix, "acme", "1", [needed, prefix / "share/acme/t"])
    command = f"felloe bundle {wheel_using(tmp_path, needed)} 2>&1"
    lines = run("sh", "-c", command, cwd=tmp_path).stdout.splitlines()
    assert [line.split("  ")[-1] for line in lines if "licenses/" in line] == ["licences of 7 packages"]
    assert [line.split()[0] for line in lines[-3:]] == ["warning[embedded-path]:", "hint:", "wrote"]


@pytest.mark.parametrize(
    ("name", "below", "machines"),
    [("libOpenCL.so.1", "etc", "/etc"), ("libvulkan.so.1", "share", "/usr/share")],
)
def test_a_loader_of_drivers_looks_where_the_machine_lists_them(tmp_path, name, below, machines):
    listed = sdks.write(tmp_path / f"prefix/{below}/vendors/one.icd").parent
    body = f'opendir("{listed}"); puts("{listed}"); return fflush(stdout);'
    result = bundle(wheel_using(tmp_path, acme(tmp_path / "prefix/lib", body, name, flags=["-O2"])))
    printed = python_in(unpack(result["path"], tmp_path / "site"), "import demo; demo.answer()")
    assert f"/{printed.lstrip('/')}" == f"{machines}/vendors"
    ((code, message),) = warnings(result)
    assert code == "host-coupled" and f"none of {listed}" in message


def test_a_loader_whose_folder_cannot_be_changed_draws_a_warning(tmp_path):
    body = f"return !opendir({hidden(tmp_path / 'prefix/etc/OpenCL/vendors')});"
    result = bundle(wheel_using(tmp_path, acme(tmp_path / "prefix/lib", body, "libOpenCL.so.1")))
    assert [code for code, _ in warnings(result)] == ["host-coupled"]


def test_a_command_of_the_wheel_gets_the_variable_too(tmp_path):
    with_variable(tmp_path)
    tool = program(tmp_path / "tool", needs=[tmp_path / "sdk/lib/libacme.so.1"])
    wheel = make_wheel(tmp_path, {"demo-1.0.data/scripts/tool": (tool, 0o100755)})
    result = bundle(wheel, "--add-path", tmp_path / "sdk/lib", "--set-env", "ACME_DATA=share/acme")
    shutil.rmtree(tmp_path / "sdk")
    python = install(tmp_path / "env", result["path"])
    assert run(python.with_name("tool")).stdout == "42\n"


def test_python_code_opens_by_name_what_a_wildcard_takes_from_a_folder(tmp_path):
    files = members(with_variable(tmp_path))
    files = {name: data for name, data in files.items() if ".dist-info" not in name}
    files["demo/__init__.py"] = "import ctypes\nanswer = ctypes.CDLL('libextra.so.1').plugin"
    plugin(tmp_path / "sdk/extras/libextra.so.1")
    result = bundle(make_wheel(tmp_path, files), "--include", tmp_path / "sdk/extras/*")
    shutil.rmtree(tmp_path / "sdk")
    assert answer_of(result, tmp_path) == 42
