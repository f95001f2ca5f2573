"""Published wheels, broken in known ways. The import must really fail, and verify must say why without it."""

import re
import shutil
from pathlib import Path

import pytest

from support import windows
from support.commands import run
from support.rigs import published_wheel, require
from support.verifying import verified
from support.wheels import unpack

pytestmark = pytest.mark.full


def overwrite(offset, value):
    def damage(file):
        with file.open("r+b") as stream:
            stream.seek(offset)
            stream.write(value)

    return damage


def respell(old, new):
    def damage(file):
        assert old in file.read_bytes() and len(old) == len(new)
        file.write_bytes(file.read_bytes().replace(old, new))

    return damage


def rename(old, new):
    return lambda file: file.rename(file.with_name(file.name.replace(old, new)))


def patchelf(*flags):
    return lambda file: run("patchelf", *flags, file)


def unlink_from(prefix):
    def damage(file):
        needed = run("patchelf", "--print-needed", file).stdout.split()
        run("patchelf", "--remove-needed", next(name for name in needed if name.startswith(prefix)), file)

    return damage


def swap_for(pattern):
    return lambda file: shutil.copy(next(file.parent.glob(pattern)), file)


def move_up(file):
    file.rename(file.parents[1] / file.name)


def truncate(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def save_as_link_text(file):
    file.write_text("libtarget.so.1.2.3")


# The project, its module, the file that is damaged and how, and the code that must come of it.
LINUX = {
    "a bundled library is left out": ("pyzmq==27.3.0", "zmq", "libsodium*", Path.unlink, "library-missing"),
    "a library is moved": ("pyzmq==27.3.0", "zmq", "libzmq*", move_up, "library-off-path"),
    "the search path is lost": (
        "psycopg2-binary==2.9.13",
        "psycopg2",
        "_psycopg*",
        patchelf("--remove-rpath"),
        "library-off-path",
    ),
    "a library is another one": (
        "pillow==13.0.0",
        "PIL._webp",
        "libwebpmux*",
        swap_for("libsharpyuv*"),
        "symbol-missing",
    ),
    "a function is gone": (
        "pyzmq==27.3.0",
        "zmq",
        "libzmq*",
        respell(b"\0zmq_poll\0", b"\0zmq_poke\0"),
        "symbol-missing",
    ),
    "it calls a later release": (
        "psycopg2-binary==2.9.13",
        "psycopg2",
        "_psycopg*",
        respell(b"\0PQfinish\0", b"\0PQfuture\0"),
        "symbol-missing",
    ),
    "a library is not linked": (
        "pillow==13.0.0",
        "PIL._webp",
        "_webp.*so",
        unlink_from("libwebpdemux"),
        "symbol-missing",
    ),
    "a version need is orphaned": (
        "pillow==13.0.0",
        "PIL._imaging",
        "libtiff*",
        unlink_from("liblzma"),
        "version-need-orphaned",
    ),
    "a library needs a stranger": (
        "pyyaml==6.0.5",
        "yaml._yaml",
        "_yaml.*so",
        patchelf("--add-needed", "libyaml-9.so.2"),
        "library-missing",
    ),
    "the suffix is another Python's": (
        "orjson==3.13.0",
        "orjson",
        "orjson.*so",
        rename("-311-", "-312-"),
        "wrong-python",
    ),
    "the suffix is another machine's": (
        "zstandard==0.26.0",
        "zstandard.backend_c",
        "backend_c.*so",
        rename("x86_64", "aarch64"),
        "wrong-python",
    ),
    "the init function is renamed": (
        "markupsafe==3.0.4",
        "markupsafe._speedups",
        "_speedups.*so",
        respell(b"PyInit__speedups", b"PyInit__speedupz"),
        "module-init-missing",
    ),
    "it leaves the stable ABI": (
        "bcrypt==5.1.0",
        "bcrypt",
        "_bcrypt.*so",
        respell(b"\0PyErr_Fetch\0", b"\0_PyErr_Gone\0"),
        "abi3-violation",
    ),
    "the module is for another machine": (
        "pillow==13.0.0",
        "PIL._imagingmath",
        "_imagingmath.*so",
        overwrite(18, b"\xb7"),
        "wrong-architecture",
    ),
    "the header has another ABI version": (
        "cffi==2.1.1",
        "_cffi_backend",
        "_cffi_backend.*so",
        overwrite(8, b"\x07"),
        "load-refused",
    ),
    "a library is cut short": ("psycopg2-binary==2.9.13", "psycopg2", "libpq*", truncate, "binary-malformed"),
    "a link was saved as text": ("pyzmq==27.3.0", "zmq", "libsodium*", save_as_link_text, "binary-malformed"),
}
WINDOWS = {
    "a DLL is left out": ("psycopg2-binary==2.9.13", "psycopg2", "libpq*", Path.unlink, "library-missing"),
    "it links to another Python": (
        "pillow==13.0.0",
        "PIL._imagingmath",
        "_imagingmath.*pyd",
        respell(b"python311.dll", b"python312.dll"),
        "wrong-python",
    ),
    "the init function is renamed": (
        "psutil==7.2.2",
        "psutil",
        "_psutil_windows.*pyd",
        respell(b"PyInit__psutil_windows", b"PyInit__psutil_windowz"),
        "module-init-missing",
    ),
}


def broken(folder, wheel, pattern, damage):
    """Return the unpacked and damaged wheel, and that packed again with a true RECORD."""
    tree = unpack(wheel, folder / "tree")
    damage(next(file for file in tree.rglob(pattern) if re.search(r"\.(so|dll|pyd)", file.name)))
    run("python", "-m", "wheel", "pack", tree, "-d", folder)
    return tree, next(folder.glob("*.whl"))


def error_codes(wheel, **options):
    return {finding.code for finding in verified(wheel, **options) if finding.severity == "error"}


@pytest.mark.parametrize("case", LINUX)
def test_a_broken_linux_wheel_is_caught(tmp_path, case):
    require("bwrap")
    requirement, module, pattern, damage, code = LINUX[case]
    sound = published_wheel(requirement)
    assert error_codes(sound, imports=[module]) == set()
    _, wheel = broken(tmp_path, sound, pattern, damage)
    assert error_codes(wheel, imports=[module]) & {"run-failed", "run-crashed"}
    assert code in error_codes(wheel)


@pytest.mark.parametrize("case", WINDOWS)
def test_a_broken_windows_wheel_is_caught(tmp_path, case):
    requirement, module, pattern, damage, code = WINDOWS[case]
    sound = published_wheel(requirement, "win_amd64")
    windows.wine_python("-c", f"import {module}", path=[unpack(sound, tmp_path / "sound")])
    tree, wheel = broken(tmp_path, sound, pattern, damage)
    windows.wine_python("-c", f"import {module}", path=[tree], status=1)
    assert error_codes(sound) == set() and code in error_codes(wheel)
