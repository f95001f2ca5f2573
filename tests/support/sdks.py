"""Stand-in SDKs that are laid out as real ones are."""

from pathlib import Path

from support.commands import run
from support.native import library, opener_source
from support.rigs import ROOT
from support.wheels import make_wheel

TOY_PROFILE = ROOT / "examples/toy.toml"
READS_DATA = r"""#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
int FUNCTION(void) {
    Dl_info self; char path[4096]; int value = -1;
    dladdr((void *)FUNCTION, &self);
    int folder = strrchr(self.dli_fname, '/') - self.dli_fname;
    snprintf(path, sizeof path, "%.*s/DATA", folder, self.dli_fname);
    FILE *file = fopen(path, "r");
    return file && fscanf(file, "%d", &value) == 1 ? value : -1;
}"""


def write(path, text=""):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def versioned(folder, soname, **options):
    """libx.so -> libx.so.1 -> libx.so.1.0.0, as `make install` leaves them. Returns the SONAME's path."""
    library(folder / f"{soname}.0.0", soname=soname, **options)
    (folder / soname).symlink_to(f"{soname}.0.0")
    (folder / f"{soname.partition('.so')[0]}.so").symlink_to(soname)
    return folder / soname


def rocm(root, *, version="6.4.1", comgr=100):
    """amdhip64() gives `comgr` through dlopen, rocblas() 7 and MIOpen() 9 from their data files."""
    lib = root / "lib"
    write(root / ".info/version", f"{version}-83\n")
    write(root / "share/doc/rocblas/LICENSE.md", "terms")
    versioned(lib, "libamd_comgr.so.3", value=comgr)
    versioned(
        lib, "libamdhip64.so.6", source=opener_source("amdhip64", "libamd_comgr.so.3"), runpath="$ORIGIN"
    )
    for soname, data, value in (
        ("librocblas.so.4", "rocblas/library/TensileManifest.txt", 7),
        ("libMIOpen.so.1", "../share/miopen/db/common.txt", 9),
    ):
        write(lib / data, str(value))
        source = READS_DATA.replace("FUNCTION", soname[3:].partition(".")[0]).replace("DATA", data)
        versioned(lib, soname, source=source)
    for target in ("gfx90a", "gfx90a-xnack+", "gfx900", "gfx1100", "gfx11xx"):
        write(lib / f"rocblas/library/Kernels_{target}.dat", target * 100)
    return root


def toy(root):
    run("make", "-s", "-C", ROOT / "examples/sdk", f"PREFIX={root}")
    return root


def wheel_needing(folder, *needs, files=None, rpath=None, runpath=None, **options):
    """A wheel whose demo/ext.so has ext(), which adds 1 to what the functions of `needs` return."""
    extension = library(folder / "ext.so", needs=needs, soname=False, rpath=rpath, runpath=runpath)
    name = options.get("name", "demo")
    return make_wheel(
        folder, {f"{name}/__init__.py": "", f"{name}/ext.so": extension, **(files or {})}, **options
    )
