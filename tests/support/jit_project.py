"""A folder of sources with a cache of its own, and a compiler that keeps a log."""

import os
import shlex
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from felloe import jit
from support.commands import run
from support.rigs import require

ANSWER = '#include "value.h"\nextern "C" int answer() { return VALUE; }\n'


class Project:
    def __init__(self, folder, monkeypatch):
        self.folder = folder
        self.cache = folder / "cache"
        self.log = folder / "compiler.log"
        self.env = monkeypatch
        self.source = self.write("src/op.cpp", ANSWER)
        self.header = self.write("src/value.h", "#define VALUE 1\n")
        monkeypatch.setenv("FELLOE_CACHE_DIR", str(self.cache))
        monkeypatch.setenv("CXX", str(self.compiler()))

    def write(self, name, content, *, executable=False):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        if executable:
            path.chmod(0o755)
        return path

    def compiler(self, name="bin/cxx", *, real="g++", flags="", before=":", after=":"):
        """A wrapper of a real compiler. `before` and `after` are shell commands run around each compile."""
        command = f'{require(real)} {flags} "$@"'
        script = f"""#!/bin/sh
echo "$*" >> {shlex.quote(str(self.log))}
case " $* " in *" -c "*) ;; *) exec {command};; esac
{before}
{command} || exit $?
{after}
"""
        return self.write(name, script, executable=True)

    def runs(self):
        """The compiler's command lines since this was last asked."""
        lines = self.log.read_text(errors="replace").splitlines() if self.log.exists() else []
        self.log.unlink(missing_ok=True)
        return lines

    def compiled(self):
        """The names of the files compiled since this was last asked."""
        operands = (line.partition(" -c ")[2].partition(" -o ")[0] for line in self.runs())
        return sorted(Path(operand).name for operand in operands if operand)

    def answer(self, **options):
        return jit.load_lib(self.source, **options).answer()

    def program(self, **options):
        return f"from felloe import jit; print(jit.load_lib({str(self.source)!r}, **{options!r}).answer())"

    def answer_elsewhere(self, **options):
        """The answer in a new process."""
        return int(python(self.program(**options)).stdout)

    def start(self, **options):
        return subprocess.Popen(
            [sys.executable, "-c", self.program(**options)],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def stalling_compiler(self):
        """Makes the first compile create `started` and then wait for `go`, and returns those paths."""
        started, go = self.folder / "started", self.folder / "go"
        # It must also end if the test's folder is removed first.
        wait = f"until [ -e '{go}' ] || [ ! -d '{started}' ]; do sleep 0.02; done"
        self.compiler(before=f"if mkdir '{started}' 2>/dev/null; then {wait}; fi")
        return started, go

    def settle(self):
        """Wait for the processes that precompile headers in the background."""
        wait_until(lambda: not precompiling_in(self.folder))

    def cached(self, pattern):
        return sorted((self.cache / "jit-v1").glob(pattern))

    def shared_library(self, name, code, *flags):
        source = self.write(f"{name}.c", code)
        run(require("gcc"), "-shared", "-fPIC", source, "-o", self.folder / name, *flags)
        return self.folder / name


def precompiling_in(folder):
    """Whether a process that was started in that folder is precompiling a header."""
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.path.samefile(process / "cwd", folder) and b"run_job" in (process / "cmdline").read_bytes():
                return True
    return False


def python(code, **options):
    return run(sys.executable, "-c", code, **options)


def edit_unseen(path, content):
    """Change a file and keep its size, inode and mtime."""
    before = path.stat()
    assert len(content) == before.st_size
    path.write_text(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def without_privilege(*command):
    """The command, made subject to file permissions even if we are root."""
    if os.geteuid():
        return command
    dropped = "-dac_override,-dac_read_search,-fowner"
    return require("setpriv"), f"--bounding-set={dropped}", f"--inh-caps={dropped}", *command
