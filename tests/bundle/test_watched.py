"""`felloe bundle --import --run` bundles what the run uses, and proves it by the same run."""

import shutil
from pathlib import Path

import pytest

from support import sdks
from support.bundling import install_as_conda
from support.commands import felloe
from support.native import compile_c, library
from support.rigs import require
from support.verifying import extension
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
    watched,
    wheel_using,
)
from support.wheels import make_wheel, members, unpack

# SDK stands for the prefix. Each body returns 42 if the library finds its files.
SHAPES = {
    "a folder's variable": 'return number_in(text("%s/t", setting("ACME_DATA", "SDK/share/acme")));',
    "a file's variable": 'return number_in(setting("ACME_TABLE", "SDK/share/acme/t"));',
    "the prefix's variable": 'return number_in(text("%s/share/acme/t", setting("ACME_HOME", "SDK")));',
    "a variable with a slash": 'return number_in(text("%st", setting("ACME_DIR", "SDK/share/acme/")));',
    "a name that says nothing": 'return number_in(text("%s/t", setting("WHEREABOUTS", "SDK/share/acme")));',
    "beside a variable that aborts": (
        'if (getenv("ACME_PLUGIN_PATH")) abort();'
        'return number_in(text("%s/t", setting("ACME_OTHER_DIR", "SDK/share/acme")));'
    ),
    "behind the built-in place": (
        'int n = number_in("SDK/share/acme/t");'
        'return n < 0 && getenv("ACME_PATH") ? number_in(text("%s/t", getenv("ACME_PATH"))) : n;'
    ),
    "two variables": (
        'if (number_in(text("%s/t", setting("ACME_DATA", "SDK/share/acme"))) != 42) exit(3);'
        'return plugins_in(setting("ACME_MODULES", "SDK/lib/mods"));'
    ),
    "data beside the library": f'return number_in(text("%s/%s", here(), {hidden("../share/acme/t")}));',
    "a folder that it lists": f'return plugins_in(text("%s/%s", here(), {hidden("mods")}));',
    "a way through the prefix": f'return plugin_at(text("%s/%s", here(), {hidden("../lib/mods/one.so")}));',
    "plug-ins below the prefix": 'return plugins_in(text("%s/lib/mods", setting("ACME_ROOT", "SDK")));',
    "a name that is computed": f"return plugin_at({hidden('libfar.so.2')});",
    "a list of plug-ins": (
        'char path[999]; FILE *list = fopen(setting("ACME_CONFIG", "SDK/etc/plugins.list"), "r");'
        'return list && fscanf(list, "%s", path) ? plugin_at(path) : -1;'
    ),
    "a helper program": (
        'int n = -1; FILE *output = popen(text("%s/helper", setting("ACME_EXEC_DIR", "SDK/libexec")), "r");'
        'fscanf(output, "%d", &n); return n;'
    ),
    "its own file's name": (
        "Dl_info self; dladdr(acme, &self);"
        f"if (!strstr(self.dli_fname, {hidden('/libacme.')})) return 0;"
        'return number_in(text("%s/../share/acme/t", here()));'
    ),
}


def sdk_with(folder, body):
    sdk = folder / "sdk"
    table(sdk / "share/acme/t")
    table(sdk / "share/other/unused")
    if "plugin" in body:
        plugin(sdk / "lib/mods/one.so", needs=[library(sdk / "lib/libdep.so.1")], rpath="$ORIGIN/..")
        sdks.write(sdk / "etc/plugins.list", f"{plugin(sdk / 'lib/libfar.so.2')}\n")
    if "helper" in body:
        source = '#include <stdio.h>\nint plugin(void); int main(void) { printf("%d", plugin()); }'
        needed = plugin(sdk / "lib/libhelping.so.1")
        compile_c(sdk / "libexec/helper", source, needed, f"-Wl,-rpath,{sdk}/lib")
    return acme(sdk / "lib", body.replace("SDK", str(sdk)))


@pytest.mark.parametrize("shape", SHAPES)
def test_each_way_to_find_a_file_works_without_the_sdk_and_the_flags_give_the_same_wheel(tmp_path, shape):
    wheel = wheel_using(tmp_path, sdk_with(tmp_path, SHAPES[shape]))
    result = watched(wheel)
    assert (result["checked"], warnings(result)) == ("run", [])
    assert not any("unused" in path for path in added(result))
    again = bundle(wheel, *result["flags"], out="again")
    assert again["checked"] == "files"
    assert Path(again["path"]).read_bytes() == Path(result["path"]).read_bytes()
    shutil.rmtree(tmp_path / "sdk")
    assert answer_of(result, tmp_path) == 42


def test_the_summary_ends_with_the_flags_and_what_was_checked(tmp_path):
    require("bwrap")
    wheel = wheel_using(tmp_path, sdk_with(tmp_path, SHAPES["a folder's variable"]))
    table(tmp_path / "sdk/share/acme/u", 7)
    lines = felloe("bundle", wheel, "--run", "import demo; demo.answer()", cwd=tmp_path).stdout.splitlines()
    assert lines[-2].endswith("add: --include ../share/acme --set-env ACME_DATA=../share/acme")
    assert lines[-1].endswith("checked the files and a run")
    assert "demo.libs/share/acme/u" in members(next(tmp_path.glob("wheelhouse/*.whl")))
    assert felloe("bundle", wheel, cwd=tmp_path).stdout.endswith("checked the files alone\n")


@pytest.mark.parametrize("same_library", [True, False])
def test_two_wheels_a_third_copy_and_a_child_each_find_their_own_data(tmp_path, same_library):
    body = SHAPES["a folder's variable"]
    for name, number in (("first", 1), ("second", 2)):
        folder = tmp_path if same_library else tmp_path / name
        needed = sdk_with(folder, body)
        table(folder / "sdk/share/acme/t", number)
        result = watched(wheel_using(tmp_path, needed, name), expected=number, name=name, out=name + "-out")
        site = unpack(result["path"], tmp_path / "site")
    third = sdk_with(tmp_path / "third", body)
    program = compile_c(tmp_path / "program", "int acme(void); int main(void) { return acme(); }", third)
    code = f"""
import ctypes, os, subprocess, first, second
child = subprocess.run({str(program)!r}, env=os.environ | {{"LD_LIBRARY_PATH": {str(third.parent)!r}}})
print(first.answer(), second.answer(), ctypes.CDLL({str(third)!r}).acme(), child.returncode)"""
    assert python_in(site, code) == "1 2 42 42"
    users = table(tmp_path / "users/t", 9).parent
    assert python_in(site, code, env={"ACME_DATA": users}) == "9 9 9 9"


def test_a_module_in_no_package_gets_its_variable_too(tmp_path):
    needed = sdk_with(tmp_path, SHAPES["a folder's variable"])
    options = {"declare": "int acme(void); void exit(int);", "call": "if (acme() != 42) exit(3)"}
    module = extension(tmp_path / "demo.so", needs=[needed], rpath=needed.parent, **options)
    result = bundle(make_wheel(tmp_path, {"demo.so": module, "demo.pyi": "x: int"}), "--import", "demo")
    felloe("verify", result["path"], "--strict", "--import", "demo")
    shutil.rmtree(tmp_path / "sdk")
    site = unpack(result["path"], tmp_path / "site")
    assert python_in(site, "import demo; print(demo.__name__, demo.__file__)") == f"demo {site}/demo.so"
    assert (site / "demo/__init__.pyi").read_text() == "x: int"


def test_data_that_only_the_users_variable_leads_to(tmp_path):
    needed = acme(tmp_path / "sdk/lib", 'return number_in(text("%s/t", setting("ACME_DATA", "")));')
    elsewhere = table(tmp_path / "tables/t").parent
    sdks.write(elsewhere / "deploy/credentials.json", "secret")
    result = watched(wheel_using(tmp_path, needed), env={"ACME_DATA": elsewhere})
    shutil.rmtree(elsewhere)
    assert answer_of(result, tmp_path) == 42 and b"secret" not in members(result["path"]).values()


def test_another_packages_plugins_come_with_their_folder_and_their_licence(tmp_path):
    prefix = tmp_path / "prefix"
    body = f'return plugin_at(text("%s/one.so", setting("ACME_PLUGIN_PATH", "{prefix}/lib/acme")));'
    install_as_conda(prefix, "acme", "1", [acme(prefix / "lib", body)])
    install_as_conda(
        prefix, "filters", "1", [plugin(prefix / f"lib/acme/{name}.so") for name in ("one", "two")]
    )
    install_as_conda(prefix, "unrelated", "1", [table(prefix / "lib/acme/other.ids")])
    result = watched(wheel_using(tmp_path, prefix / "lib/libacme.so.1"))
    assert "demo.libs/acme/other.ids" not in added(result)
    assert {"demo.libs/acme/two.so", "demo-1.0.dist-info/licenses/filters/LICENSE"} <= set(
        members(result["path"])
    )


def test_an_sdk_that_is_given_as_wheels(tmp_path):
    needed = acme(tmp_path / "build", f"return plugin_at({hidden('libthreads.so')});")
    threads = plugin(tmp_path / "build/libthreads.so")
    wheel = wheel_using(tmp_path, needed, rpath=None)
    flags = []
    for name, file in (("acme", needed), ("threads", threads)):
        flags += [
            "--add-path",
            make_wheel(tmp_path, {f"{name}-1.0.data/data/lib/{file.name}": file}, name=name),
        ]
    shutil.rmtree(tmp_path / "build")
    result = watched(wheel, *flags)
    assert result["flags"] == ["--include", "libthreads.so"] and answer_of(result, tmp_path) == 42


def test_requirements_come_from_the_interpreter_and_other_packages_from_with(tmp_path):
    wheel = make_wheel(tmp_path, {"demo/__init__.py": "import numpy"}, requires=["numpy"], tag="py3-none-any")
    assert warnings(bundle(wheel, "--run", "import demo; assert demo.numpy.ones(3).sum() == 3")) == []
    failure = bundle(wheel, "--import", "helper", status=2, out="none")["error"]
    assert "as it was built" in failure["message"] and "--with" in failure["hint"]
    helper = make_wheel(tmp_path / "more", {"helper.py": ""}, name="helper", tag="py3-none-any")
    assert bundle(wheel, "--import", "helper", "--with", helper.parent)["checked"] == "run"


@pytest.mark.parametrize("place", [".acme/token", ".config/acme/token", "token", "sdk/share/acme/.token"])
def test_nothing_is_taken_from_the_home_folder_though_the_sdk_lies_in_it(tmp_path, place):
    token = sdks.write(tmp_path / place, "secret")
    needed = sdk_with(tmp_path, f'fopen("{token}", "r"); ' + SHAPES["a folder's variable"])
    (tmp_path / "sdk/share/acme/link").symlink_to(token)
    result = watched(wheel_using(tmp_path, needed), env={"HOME": tmp_path})
    assert b"secret" not in members(result["path"]).values() and answer_of(result, tmp_path) == 42
    assert any(code == "left-to-machine" and str(token) in message for code, message in warnings(result))


def test_a_run_that_needs_a_setting_writes_no_wheel_until_that_is_declared(tmp_path):
    setting = table(tmp_path / "home/.acme/t")
    wheel = wheel_using(tmp_path, acme(tmp_path / "sdk/lib", f'return number_in("{setting}");'))
    env = {"HOME": tmp_path / "home"}
    failure = watched(wheel, status=1, env=env)["error"]
    assert str(setting) in failure["message"] and f"--exclude {setting}" in failure["hint"]
    printing = bundle(wheel, "--import", "demo", "--run", "print(demo.answer())", status=1, env=env)
    assert str(setting) in printing["error"]["message"]
    result = watched(wheel, "--exclude", setting, env=env)
    assert len(added(result)) == 1 and warnings(result) == []


def test_the_users_own_input_stays_out(tmp_path):
    needed = acme(tmp_path / "project/lib", 'return number_in(getenv("INPUT"));')
    wheel = wheel_using(tmp_path, needed)
    data = table(tmp_path / "project/tests/input")
    script = "import demo, os\nos.environ['INPUT'] = PATH\nassert demo.answer() == 42"
    result = bundle(wheel, "--run", script.replace("PATH", repr(str(data))))
    assert len(added(result)) == 1 and warnings(result) == [] and str(data) in result["assumptions"][-1]
    check = sdks.write(tmp_path / "project/check.py", script.replace("PATH", repr(str(data))))
    result = bundle(wheel, "--run", f"exec(open({str(check)!r}).read())")
    assert len(added(result)) == 1 and [code for code, _ in warnings(result)] == ["left-to-machine"]


def test_a_program_of_the_system_is_left_to_it_with_a_warning(tmp_path):
    body = 'int n = -1; fscanf(popen("/usr/bin/seq 42 42", "r"), "%d", &n); return n;'
    result = watched(wheel_using(tmp_path, acme(tmp_path / "sdk/lib", body)))
    ((code, message),) = warnings(result)
    assert code == "left-to-machine" and "/usr/bin/seq" in message and len(added(result)) == 1


@pytest.mark.parametrize("code", ["demo.answer()", "assert demo.answer() == 42"])
def test_a_path_that_nothing_moves_writes_no_wheel_even_if_the_code_passes(tmp_path, code):
    wheel = wheel_using(tmp_path, sdk_with(tmp_path, 'return number_in("SDK/share/acme/t");'))
    failure = bundle(wheel, "--import", "demo", "--run", code, status=1)
    assert f"it used {tmp_path}/sdk/share/acme/t" in failure["error"]["message"]
    assert failure["findings"][0]["code"] == "file-on-host"


def test_a_run_that_hangs_writes_nothing(tmp_path):
    wheel = wheel_using(tmp_path, acme(tmp_path / "sdk/lib", "for (;;);"))
    assert "did not finish in 2 s" in watched(wheel, "--timeout", "2", status=2)["error"]["message"]


def test_output_that_has_changed_is_a_warning_unless_it_always_does(tmp_path):
    wheel = wheel_using(tmp_path, acme(tmp_path / "sdk/lib", 'return atoi(setting("ACME_MODE", "0"));'))
    env = {"ACME_MODE": "7"}
    result = bundle(wheel, "--run", "import demo; print(demo.answer())", env=env)
    message = "the code printed '7' before bundling, and prints '0' in the clean room"
    assert warnings(result) == [("run-differs", message)]
    for code in ("import time; print(time.time())", "import os; print(os.getcwd())"):
        assert warnings(bundle(wheel, "--run", code, env=env)) == []
