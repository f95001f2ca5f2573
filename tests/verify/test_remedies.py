"""Causes and remedies of `verify --env`. Each is pasted into a shell, and the import must then work."""

import sys

import pytest

from support import sdks
from support.commands import felloe, run
from support.diagnosing import commands, diagnosed, import_error, mend, packages, verdicts
from support.native import library
from support.verifying import SUFFIX, TAG, extension
from support.wheels import install, make_wheel

NEW, OLD = "void start(void) {} void resume(void) {}", "void start(void) {}"
LINK = "comm/lib/libcomm.so.2"


def comm_wheel(folder, name, source, version="1.0"):
    built = library(folder / name / version / "libcomm.so.2", source=source)
    return make_wheel(folder, {LINK: built}, name=name, version=version, tag=TAG)


def app_wheel(folder, requires, name="app", **options):
    """A package whose module needs the new libcomm."""
    comm = library(folder / "linked/libcomm.so.2", source=NEW)
    options = options or {"runpath": "$ORIGIN/../comm/lib"}
    module = extension(
        folder / f"_C{SUFFIX}", declare="void resume();", call="resume()", needs=[comm], **options
    )
    files = {f"{name}/__init__.py": "from . import _C\n", f"{name}/_C{SUFFIX}": module}
    return make_wheel(folder, files, name=name, requires=requires, tag=TAG)


@pytest.fixture(params=["uv", "pip"])
def installer(request):
    return request.param


def sole_cause(python, code, consequence=f"app:app/_C{SUFFIX}"):
    assert import_error(python, "app")
    verification = diagnosed(python)
    (found,) = verification.findings
    assert (found.severity, found.code, found.details[-1]) == ("error", code, f"so {consequence} fails")
    assert "rebuild" not in found.hint and "app" in verification.environment.failed_packages
    return verification


def test_a_library_that_another_package_overwrote(tmp_path, installer):
    wheels = comm_wheel(tmp_path, "comm_cu13", NEW), app_wheel(tmp_path, ["comm-cu13==1.0"])
    python = install(tmp_path / "env", *wheels, installer=installer)
    install(tmp_path / "env", comm_wheel(tmp_path, "comm_cu12", OLD), installer=installer)
    uninstall, _ = commands(sole_cause(python, "file-clash"))
    assert uninstall.startswith(installer) and uninstall.endswith("comm-cu12")
    mend(python, "app")
    assert verdicts(python) == []


DAMAGE = {
    "record-missing-file": lambda file: file.unlink(),
    "binary-malformed": lambda file: file.write_bytes(file.read_bytes()[:200]),
    "record-mismatch": lambda file: library(file, source=OLD),
}


@pytest.mark.parametrize("code", DAMAGE)
def test_a_damaged_file_explains_what_is_then_missing(tmp_path, installer, code):
    wheels = comm_wheel(tmp_path, "comm", NEW), app_wheel(tmp_path, ["comm"])
    python = install(tmp_path / "env", *wheels, installer=installer)
    DAMAGE[code](packages(python) / LINK)
    sole_cause(python, code)
    mend(python, "app")
    assert verdicts(python) == []


def test_a_wrong_version_explains_its_missing_symbols(tmp_path, installer):
    comm_wheel(tmp_path, "comm", NEW, "1.5")
    wheels = comm_wheel(tmp_path, "comm", OLD), app_wheel(tmp_path, ["comm>=1.5"])
    python = install(tmp_path / "env", *wheels, installer=installer)
    sole_cause(python, "requirement-conflict")
    mend(python, "app", wheels=tmp_path)


def test_a_vendors_wheel_is_installed_and_put_on_the_path(tmp_path, installer):
    cublas = library(tmp_path / "libcublas.so.13")
    make_wheel(tmp_path, {"nvidia/cu13/lib/libcublas.so.13": cublas}, name="nvidia_cublas", version="13.1")
    files = {f"app{SUFFIX}": extension(tmp_path / f"app{SUFFIX}", needs=[cublas])}
    python = install(tmp_path / "env", make_wheel(tmp_path, files, name="app", tag=TAG), installer=installer)
    assert "libcublas.so.13" in import_error(python, "app")
    mend(python, "app", wheels=tmp_path)


@pytest.mark.parametrize("variable", ["LD_LIBRARY_PATH", "LD_PRELOAD"])
def test_a_variable_that_leads_to_an_older_copy_is_changed(tmp_path, monkeypatch, variable):
    python = install(tmp_path / "my env", comm_wheel(tmp_path, "comm", NEW), app_wheel(tmp_path, ["comm"]))
    old = library(tmp_path / "old/libcomm.so.2", source=OLD)
    monkeypatch.setenv(
        variable, f"{old.parent}:{tmp_path}/other things" if variable != "LD_PRELOAD" else str(old)
    )
    assert "resume" in import_error(python, "app")
    assert verdicts(python) == [("error", "symbol-missing")]
    mend(python, "app")


def test_the_order_of_imports_decides_between_two_of_the_machines_copies(tmp_path, monkeypatch):
    old = library(tmp_path / "old/libcomm.so.2", source=OLD)
    first = extension(tmp_path / f"first{SUFFIX}", needs=[old], rpath=old.parent)
    wheels = [make_wheel(tmp_path, {first.name: first}, name="first", tag=TAG)]
    wheels.append(app_wheel(tmp_path, [], rpath=tmp_path / "linked"))
    python = install(tmp_path / "env", *wheels)
    assert not import_error(python, "app, first") and "resume" in import_error(python, "first, app")
    (found,) = diagnosed(python).findings
    assert (found.severity, found.code) == ("warning", "library-clash") and "lacks resume" in found.message
    mend(python, "first, app")
    monkeypatch.setenv("LD_PRELOAD", str(tmp_path / "linked/libcomm.so.2"))
    assert verdicts(python) == []


def test_a_packages_copy_may_shut_out_the_standard_librarys(tmp_path):
    probe = "import _sqlite3, _bz2; print(_sqlite3.__file__)"
    if "lib-dynload" not in run(sys.executable, "-c", probe, status=None).stdout:
        pytest.skip("this Python has SQLite built in")
    own = library(tmp_path / "libsqlite3.so.0")
    module = extension(tmp_path / f"app{SUFFIX}", needs=[own], rpath="$ORIGIN/app.libs")
    files = {module.name: module, "app.libs/libsqlite3.so.0": own}
    python = install(tmp_path / "env", make_wheel(tmp_path, files, name="app", tag=TAG))
    assert not import_error(python, "sqlite3, app") and "sqlite3_" in import_error(python, "app, sqlite3")
    (found,) = diagnosed(python).findings
    assert found.code == "library-clash" and "_sqlite3" in found.message
    mend(python, "app, sqlite3")


@pytest.mark.parametrize("origin", ["a source folder", "an index", "an index, as source"])
def test_only_what_was_built_here_is_built_again(tmp_path, origin):
    wheel = app_wheel(tmp_path, ["comm"])
    python = install(tmp_path / "env", comm_wheel(tmp_path, "comm", OLD), wheel)
    note = packages(python) / "app-1.0.dist-info/direct_url.json"
    note.unlink()
    if origin == "a source folder":
        sdks.write(note, f'{{"url": "{tmp_path.as_uri()}", "dir_info": {{}}}}')
    elif origin == "an index":
        # Another machine's compiler signed it, and its tag is still the plain one.
        module = packages(python) / f"app/_C{SUFFIX}"
        run("objcopy", "--remove-section=.comment", module)
    (command,) = commands(diagnosed(python))
    assert ("--no-build-isolation" in command) == (origin != "an index")


def test_a_name_with_a_line_break_stays_in_the_comment(tmp_path):
    odd = library(tmp_path / "libodd.so", soname=f"libodd.so\ntouch {tmp_path.name}")
    files = {f"app{SUFFIX}": extension(tmp_path / f"app{SUFFIX}", needs=[odd])}
    python = install(tmp_path / "env", make_wheel(tmp_path, files, name="app", tag=TAG))
    lines = felloe("verify", "--env", python, status=1).stdout.splitlines()
    (remedy,) = lines[lines.index("To mend it:") + 1 : -1]
    assert remedy.startswith("  # install the package that holds libodd.so touch")
