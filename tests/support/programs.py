"""The PATH that tests see: this environment's scripts, the basic programs, and the declared rigs."""

import glob
import os
import platform
import shutil
import sys
import tempfile
from pathlib import Path

# What a Linux machine has once it has make and a C/C++ compiler.
BASIC = frozenset(
    """
    sh bash awk basename cat chmod chown cmp comm cp cut date dd diff dirname du echo env expr false find grep
    gzip head id install kill ln ls mkdir mkfifo mktemp mv nice nproc od printf pwd readlink realpath rm rmdir
    sed seq sha256sum sleep sort stat tail tar tee test timeout touch tr true uname uniq wc which xargs
    getconf ldconfig ldd dpkg-query

    make cc c++ cpp gcc g++ gcc-ar gcc-nm gcc-ranlib gcov
    addr2line ar as c++filt ld ld.bfd nm objcopy objdump ranlib readelf size strings strip
    """.split()  # noqa: SIM905
)
# Debian's Python knows its compilers by these names.
BASIC |= {f"{platform.machine()}-linux-gnu-gcc", f"{platform.machine()}-linux-gnu-g++"}

# The programs that a rig runs by name, and that its package brings along.
HELPERS = {
    "aarch64-linux-gnu-g++": ["aarch64-linux-gnu-*"],
    "clang++": ["clang"],
    "git": ["git-upload-pack"],
    "rpmbuild": ["rpm"],
}

SCRIPTS = os.path.dirname(sys.executable)
# Debian gives most of LLVM's tools their plain names only in its own folder.
_LLVM_FOLDERS = sorted(glob.glob("/usr/lib/llvm-*/bin"), reverse=True)
_HOST_FOLDERS = [SCRIPTS, *os.get_exec_path(), "/usr/sbin", "/sbin", "/usr/local/cuda/bin", *_LLVM_FOLDERS]


def find_on_host(rig):
    """Return the path of a program or a file on this machine, or None."""
    if os.path.isabs(rig):
        return rig if os.path.exists(rig) else None
    for folder in _HOST_FOLDERS:
        path = shutil.which(rig, path=folder)
        # ccache looks for the real compiler further along PATH, where a test has none.
        if path and Path(path).resolve().name != "ccache":
            return os.path.abspath(path)
    return None


class SearchPath:
    """Keeps PATH on two folders of links: one of the basic programs, and one of the rigs now declared."""

    def __init__(self):
        self.folder = None
        # The set that `declare` adds to. It belongs to the running test or fixture.
        self.declared = None

    def start(self):
        self.folder = Path(tempfile.mkdtemp(prefix="felloe-path-"))
        self.folder.chmod(0o755)  # Some tests run as another user.
        (self.folder / "rigs").mkdir()
        (self.folder / "basic").mkdir()
        for name in BASIC:
            path = find_on_host(name)
            if path:
                (self.folder / "basic" / name).symlink_to(path)
        os.environ["PATH"] = os.pathsep.join([SCRIPTS, f"{self.folder}/rigs", f"{self.folder}/basic"])

    def stop(self):
        if self.folder:
            shutil.rmtree(self.folder)

    def switch_to(self, declared):
        """Show only these rigs, and add later declarations to this set."""
        self.declared = declared
        if self.folder is None:
            return
        for link in (self.folder / "rigs").iterdir():
            link.unlink()
        for rig in declared or ():
            self._link(rig)

    def declare(self, rig):
        if self.folder is None:
            return  # Scripts and the GPU tests keep the whole PATH.
        if self.declared is None:
            raise RuntimeError(f"call require({rig!r}) in a test or a fixture, not on import")
        if rig not in self.declared:
            self.declared.add(rig)
            self._link(rig)

    def _link(self, rig):
        if os.path.isabs(rig):
            return
        program = Path(find_on_host(rig))
        helpers = [path for pattern in HELPERS.get(rig, ()) for path in program.parent.glob(pattern)]
        for path in (program, *helpers):
            link = self.folder / "rigs" / path.name
            if not link.is_symlink():
                link.symlink_to(path)


search_path = SearchPath()
