"""Real libraries that need more than their headers show, each with a call that tells whether it is whole."""

import sys
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from support.conda import create_environment
from support.native import library
from support.rigs import CACHE, published_wheel, require
from support.wheels import make_wheel, unpack

INIT = """\
import ctypes, os
answer = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "ext.so")).answer
"""
SYSTEM = Path("/usr/lib/x86_64-linux-gnu")


@dataclass(frozen=True)
class Stack:
    """`source` defines `int answer(void)`, which returns `expected` if the library has all its parts."""

    libraries: tuple[str, ...]
    source: str
    expected: int
    conda: tuple[str, ...] = ()
    wheels: tuple[str, ...] = ()
    # Files that Debian's packages install.
    debian: tuple[str, ...] = ()


STACKS = {
    "proj": Stack(
        ("libproj.so",),
        """#include <proj.h>
        int answer(void) {
            PJ *to_utm = proj_create_crs_to_crs(0, "EPSG:4326", "EPSG:32631", 0);
            return to_utm ? proj_trans(to_utm, PJ_FWD, proj_coord(52, 3, 0, 0)).xy.y : -1;
        }""",
        5761038,
        conda=("proj=9.9.0",),
    ),
    "hdf5": Stack(
        ("libhdf5.so",),
        """#include <hdf5.h>
        int answer(void) {
            static int numbers[4096]; hsize_t size = 4096; unsigned level = 9; int bzip2 = 307;
            hid_t file = H5Fcreate("made.h5", H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
            hid_t layout = H5Pcreate(H5P_DATASET_CREATE), space = H5Screate_simple(1, &size, 0);
            H5Pset_chunk(layout, 1, &size);
            H5Pset_filter(layout, bzip2, H5Z_FLAG_OPTIONAL, 1, &level);
            hid_t set = H5Dcreate2(file, "x", H5T_NATIVE_INT, space, H5P_DEFAULT, layout, H5P_DEFAULT);
            H5Dwrite(set, H5T_NATIVE_INT, H5S_ALL, H5S_ALL, H5P_DEFAULT, numbers);
            H5Dflush(set);
            return H5Dget_storage_size(set) < 200 ? 42 : 0;
        }""",
        42,
        conda=("hdf5=1.14.6", "hdf5-external-filter-plugins"),
    ),
    "pocl": Stack(
        ("libOpenCL.so",),
        """#define CL_TARGET_OPENCL_VERSION 120
        #include <CL/cl.h>
        int answer(void) {
            const char *text = "kernel void k(global int *x) { x[0] = x[0] * 2 + (int)sqrt(4.0f); }";
            cl_platform_id platform; cl_device_id device; int value = 20; size_t one = 1;
            if (clGetPlatformIDs(1, &platform, 0)) return -1;
            if (clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, 0)) return -2;
            cl_context context = clCreateContext(0, 1, &device, 0, 0, 0);
            cl_command_queue queue = clCreateCommandQueue(context, device, 0, 0);
            cl_program program = clCreateProgramWithSource(context, 1, &text, 0, 0);
            if (clBuildProgram(program, 1, &device, "", 0, 0)) return -3;
            cl_kernel kernel = clCreateKernel(program, "k", 0);
            cl_mem buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, 4, &value, 0);
            clSetKernelArg(kernel, 0, sizeof buffer, &buffer);
            clEnqueueNDRangeKernel(queue, kernel, 1, 0, &one, 0, 0, 0, 0);
            clEnqueueReadBuffer(queue, buffer, 1, 0, 4, &value, 0, 0, 0);
            return value;
        }""",
        42,
        conda=("pocl", "ocl-icd", "opencl-headers"),
    ),
    "mkl": Stack(
        ("libmkl_rt.so.*",),
        """void cblas_dgemm(
            int, int, int, int, int, int, double, double *, int, double *, int, double, double *, int);
        static double a[256 * 256], c[256 * 256];
        int answer(void) {
            for (int i = 0; i < 256 * 256; i++) a[i] = 1;
            cblas_dgemm(101, 111, 111, 256, 256, 256, 1, a, 256, a, 256, 0, c, 256);
            return c[999];
        }""",
        256,
        wheels=("mkl==2026.2.2", "intel-openmp==2026.2.1"),
    ),
    "udunits": Stack(
        ("libudunits2.so",),
        """#include <udunits2.h>
        int answer(void) {
            ut_set_error_message_handler(ut_ignore);
            ut_system *units = ut_read_xml(0);
            if (!units) return -1;
            ut_unit *mile = ut_parse(units, "mile", UT_ASCII), *metre = ut_parse(units, "m", UT_ASCII);
            return cv_convert_double(ut_get_converter(mile, metre), 1);
        }""",
        1609,
        conda=("udunits2",),
    ),
    "graphviz": Stack(
        ("libgvc.so", "libcgraph.so"),
        """#include <graphviz/gvc.h>
        int answer(void) {
            GVC_t *context = gvContext();
            Agraph_t *graph = agmemread("digraph { node [label=\\"\\"]; a -> b }");
            if (gvLayout(context, graph, "dot")) return -1;
            return gvRenderFilename(context, graph, "plain", "out") ? -2 : 42;
        }""",
        42,
        conda=("graphviz",),
    ),
    "tcl": Stack(
        ("libtcl8.6.so",),
        """#include <stdlib.h>
        #include <tcl.h>
        int answer(void) {
            Tcl_FindExecutable(0);
            Tcl_Interp *tcl = Tcl_CreateInterp();
            if (Tcl_Init(tcl) || Tcl_Eval(tcl, "scan [encoding convertfrom koi8-r \\\\xc1] %c")) return -1;
            return atoi(Tcl_GetStringResult(tcl));
        }""",
        1072,
        conda=("tk=8.6",),
    ),
    "xkbcommon": Stack(
        ("libxkbcommon.so",),
        """#include <xkbcommon/xkbcommon.h>
        int answer(void) {
            struct xkb_context *context = xkb_context_new(0);
            struct xkb_rule_names names = {.layout = "de"};
            struct xkb_keymap *keymap = context ? xkb_keymap_new_from_names(context, &names, 0) : 0;
            return keymap ? xkb_state_key_get_utf32(xkb_state_new(keymap), 29) : -1;
        }""",
        ord("z"),
        conda=("libxkbcommon",),
    ),
    "gstreamer": Stack(
        ("libgstreamer-1.0.so",),
        """void gst_init(void *, void *), *gst_element_factory_make(const char *, const char *);
        int answer(void) { gst_init(0, 0); return gst_element_factory_make("fakesink", 0) ? 42 : -1; }""",
        42,
        conda=("gstreamer",),
    ),
    "magic": Stack(
        ("libmagic.so.1",),
        """#include <string.h>
        void *magic_open(int); int magic_load(void *, char *); char *magic_buffer(void *, char *, long);
        int answer(void) {
            void *magic = magic_open(0x10);
            if (magic_load(magic, 0)) return -1;
            return strcmp(magic_buffer(magic, "%PDF-1.4\\n", 9), "application/pdf") ? 0 : 42;
        }""",
        42,
        debian=("/usr/lib/file/magic.mgc",),
    ),
    "openssl": Stack(
        ("libcrypto.so.3",),
        """void *OSSL_PROVIDER_load(void *, char *), *EVP_MD_fetch(void *, char *, char *);
        int EVP_MD_get_size(void *);
        int answer(void) {
            OSSL_PROVIDER_load(0, "legacy");
            void *whirlpool = EVP_MD_fetch(0, "WHIRLPOOL", 0);
            return whirlpool ? EVP_MD_get_size(whirlpool) : -1;
        }""",
        64,
        debian=(f"{SYSTEM}/ossl-modules/legacy.so",),
    ),
    "sasl": Stack(
        ("libsasl2.so.2",),
        """#include <string.h>
        int sasl_client_init(void *); char **sasl_global_listmech(void);
        int answer(void) {
            sasl_client_init(0);
            for (char **name = sasl_global_listmech(); name && *name; name++)
                if (!strcmp(*name, "PLAIN")) return 42;
            return -1;
        }""",
        42,
        debian=(f"{SYSTEM}/sasl2/libplain.so",),
    ),
    "thai": Stack(
        ("libthai.so.0",),
        """void *th_brk_new(char *); int th_brk_find_breaks(void *, char *, int *, long);
        int answer(void) {
            int breaks[8]; void *dictionary = th_brk_new(0);
            char *text = "\\xc0\\xd2\\xc9\\xd2\\xe4\\xb7\\xc2\\xa7\\xe8\\xd2\\xc2";
            return dictionary ? th_brk_find_breaks(dictionary, text, breaks, 8) : -1;
        }""",
        2,
        debian=("/usr/share/libthai/thbrk.tri",),
    ),
}


def conda_prefix(name, packages):
    require("micromamba")
    prefix = (CACHE / "stacks" / name).resolve()
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{prefix}.lock"):
        if not (prefix / "ready").exists():
            create_environment(prefix, *packages)
            (prefix / "ready").touch()
    return prefix


def build(name, folder):
    """Return a wheel that links to a stack, and the flags that tell `bundle` where the stack is."""
    stack = STACKS[name]
    assert sys.platform == "linux"
    flags, options, lib = [], {}, SYSTEM
    if stack.debian:
        require(*stack.debian)
    if stack.conda:
        prefix = conda_prefix(name, stack.conda)
        lib = prefix / "lib"
        options = {"rpath": lib, "flags": [f"-I{prefix}/include", "-Wl,--allow-shlib-undefined"]}
    if stack.wheels:
        wheels = [published_wheel(requirement) for requirement in stack.wheels]
        flags = [word for wheel in wheels for word in ("--add-path", wheel)]
        lib = unpack(wheels[0], folder / "unpacked")
    needs = [next(lib.rglob(pattern) if stack.wheels else lib.glob(pattern)) for pattern in stack.libraries]
    module = library(folder / "ext.so", source=stack.source, needs=needs, soname=False, **options)
    return make_wheel(folder, {"demo/__init__.py": INIT, "demo/ext.so": module}), flags
