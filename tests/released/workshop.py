"""Lays the inputs out in the current folder, and runs felloe there."""

import contextlib
import functools
import io
import shlex
import shutil
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from felloe.cli import main
from released import INPUTS
from support.commands import Outcome
from support.wheels import Link, make_wheel

LINUX = "py3-none-linux_x86_64"
WINDOWS = "py3-none-win_amd64"
PURE = "py3-none-any"
EXECUTABLE = 0o100755
# What stands in a stored file for the address of the server that it was made with.
EXAMPLE_URL = "https://wheels.example.com/acme/"


def felloe(command_line):
    """Run a command in this process. `@NAME` stands for the wheel in the folder NAME."""
    words = shlex.split(command_line)
    words = [str(wheel_in(word[1:])) if word.startswith("@") else word for word in words]
    stdout, stderr = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        try:
            status = main(words)
        except SystemExit as stop:
            status = stop.code
    assert "internal error" not in stderr.getvalue(), stderr.getvalue()
    return Outcome(status, stdout.getvalue(), stderr.getvalue())


def succeed(command_line):
    outcome = felloe(command_line)
    assert outcome.status == 0, f"felloe {command_line}\n{outcome.stdout}{outcome.stderr}"
    return outcome


def wheel_in(folder):
    (wheel,) = Path(folder).glob("*.whl")
    return wheel


def binary(name):
    return (INPUTS / "binaries" / name).read_bytes()


def write_files(folder, files):
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Link):
            path.symlink_to(content.target)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
            path.chmod(0o755 if name.endswith("bin/tool") else 0o644)


def lay_out():
    """Write the SDKs, the wheels and the settings files that the pinned commands name."""
    shutil.copy(INPUTS / "acme.toml", ".")
    shutil.copy(INPUTS / "recipe.toml", ".")
    host = ["libbase.so.1", "libutil9.so.2", "libplugin.so", "libarm.so.1", "base.dll", "util.dll"]
    write_files("host", {name: binary(name) for name in host})
    _lay_out_sdks()
    _lay_out_linux_wheels()
    _lay_out_other_wheels()


def _lay_out_sdks():
    common = {
        "VERSION": "release 3.1\n",
        "include/acme/acme.h": "int acme(void);\n",
        "share/doc/LICENSE": "terms\n",
        "share/samples/sample.c": "\n",
    }
    kernels = {f"lib/kernels/gemm_{chip}.dat": chip * 50 for chip in ("chip10", "chip1x", "chip20")}
    linux = {
        "bin/tool": binary("tool"),
        "bin/alias": Link("tool"),
        "lib/libacme.so.3.1.0": binary("libacme.so.3"),
        "lib/libacme.so.3": Link("libacme.so.3.1.0"),
        "lib/libacme.so": Link("libacme.so.3"),
        "lib/libacme_compiler.so.3": binary("libacme_compiler.so.3"),
        "lib/stubs/libacme_driver.so.1": binary("libacme_driver.so.1"),
    }
    write_files("sdk", common | kernels | linux)
    write_files(
        "windows-sdk", common | {f"bin/{name}": binary(name) for name in ("acme.dll", "acme_compiler.dll")}
    )


def _lay_out_linux_wheels():
    package = {"demo/__init__.py": '"""A package."""\n\nfrom __future__ import annotations\n\nVALUE = 1\n'}
    plain = package | {"demo/ext.so": binary("plain.so")}
    libraries = {f"demo/lib/{name}": binary(name) for name in ("libutil9.so.2", "libbase.so.1")}
    make_wheel("plain", plain)
    make_wheel("with-program", plain | {"demo-1.0.data/scripts/tool": (binary("tool"), EXECUTABLE)})
    make_wheel("acme", package | {"demo/ext.so": binary("acme.so")}, version="1.0+cpu")
    make_wheel("arm", package | {"demo/ext.so": binary("arm.so")}, tag="py3-none-linux_aarch64")
    make_wheel("whole", plain | libraries | {"demo/lib/deep/libplugin.so": binary("libplugin.so")})
    provided = {path.replace("demo/", "provider/"): data for path, data in libraries.items()}
    make_wheel("unbundled-provider", provided | {"provider/__init__.py": ""}, name="provider", version="2.5")
    triton = {
        "triton/_C/libtriton.so": binary("plain.so"),
        "triton/backends/amd/lib/libutil9.so.2": binary("libutil9.so.2"),
        "triton/backends/amd/lib/sub/libbase.so.1": binary("libbase.so.1"),
        "triton/backends/amd/llvm/bin/ld.lld": (binary("tool"), EXECUTABLE),
    }
    make_wheel("triton", triton, name="pytorch_triton_rocm")
    untidy = {
        "demo/": "",
        "demo/libbase.so.1": binary("libbase.so.1"),
        "demo/data é.txt": "data",
        "demo/link.txt": Link("data é.txt"),
        "demo-1.0.data/data/share/note.txt": "note",
        "demo-1.0.dist-info/RECORD.jws": "signature",
        "RECORD": "demo/gone.py,,\n",
    }
    make_wheel("untidy", package | untidy, build="7", method=zipfile.ZIP_STORED)


def _lay_out_other_wheels():
    package = {"demo/__init__.py": '# coding: utf-8\r\n"""A package."""\r\nVALUE = 1\r\n'}
    make_wheel("windows", package | {"demo/ext.pyd": binary("plain.pyd")}, tag=WINDOWS)
    hooked = "try:\n    from . import _acme_init\nexcept ImportError:\n    pass\n"
    hooked += "else:\n    _acme_init.initialize()\n"
    make_wheel("windows-acme", {"demo/__init__.py": hooked, "demo/ext.pyd": binary("acme.pyd")}, tag=WINDOWS)
    provided = {f"provider/bin/{name}": binary(name) for name in ("util.dll", "base.dll")}
    make_wheel("windows-provider", provided | {"provider/__init__.py": ""}, name="provider", tag=WINDOWS)
    make_wheel("pure", package, tag=PURE)


def add_release(folder, number):
    """Add release 1.NUMBER of a vendor's set, as acme.toml describes it, to a wheelhouse."""
    runtime = f"3.{number}"
    make_wheel(folder, {"acme_runtime/__init__.py": ""}, name="acme_runtime", version=runtime, tag=PURE)
    make_wheel(
        folder,
        {"acme_backend/__init__.py": ""},
        name="acme_backend",
        version=f"1.{number}+acme{runtime}",
        tag=PURE,
        requires=[f"acme-runtime=={runtime}"],
    )


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serving(folder):
    """Serve a folder on a loopback port, and yield its URL."""
    handler = functools.partial(_QuietHandler, directory=Path(folder).resolve())
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()
