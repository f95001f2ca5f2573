"""Wheels that use the real ROCm and NVRTC, built as a user would before bundling them."""

import sysconfig

from support.native import compile_c
from support.rigs import published_wheel, require
from support.wheels import make_wheel, unpack

NVRTC = "nvidia-cuda-nvrtc==13.0.88"
PYTHON_TAG = "cp{0}-cp{0}".format(sysconfig.get_config_var("py_version_nodot"))

# hiprtc and NVRTC have the same interface, but for its prefix.
_EXTENSION = r"""
#include <Python.h>
int RTCCreateProgram(void **, const char *, const char *, int, const char **, const char **);
int RTCCompileProgram(void *, int, const char **);
int RTCGetOUTPUTSize(void *, size_t *);

static PyObject *compile(PyObject *self, PyObject *unused) {
    void *program;
    size_t size = 0;
    const char *options[] = {"--gpu-architecture=TARGET"};
    const char *kernel = "extern \"C\" __global__ void k(float *x) { x[0] += 1; }";
    int status = RTCCreateProgram(&program, kernel, "k.cu", 0, 0, 0);
    if (!status) status = RTCCompileProgram(program, 1, options);
    if (!status) status = RTCGetOUTPUTSize(program, &size);
    return status ? PyErr_Format(PyExc_RuntimeError, "status %d", status) : PyLong_FromSize_t(size);
}
static PyMethodDef methods[] = {{"compile", compile, METH_NOARGS}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", 0, -1, methods};
PyMODINIT_FUNC PyInit__C(void) { return PyModule_Create(&module); }
"""


def extension_source(prefix, output, target):
    return _EXTENSION.replace("RTC", prefix).replace("OUTPUT", output).replace("TARGET", target)


def _wheel(folder, name, source, *link):
    suffix = sysconfig.get_config_var("EXT_SUFFIX")
    extension = compile_c(
        folder / f"_C{suffix}", source, "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", *link
    )
    files = {f"{name}/__init__.py": "from ._C import compile\n", f"{name}/{extension.name}": extension}
    return make_wheel(folder, files, name=name, tag=f"{PYTHON_TAG}-linux_x86_64")


def hip_wheel(folder):
    require("/usr/lib/x86_64-linux-gnu/libamdhip64.so")
    return _wheel(folder, "hipdemo", extension_source("hiprtc", "Code", "gfx90a"), "-lamdhip64")


def nvrtc_wheel(folder):
    """The wheel, and the folder of the NVRTC that it was linked against."""
    libraries = unpack(published_wheel(NVRTC), folder / "nvrtc") / "nvidia/cu13/lib"
    source = extension_source("nvrtc", "PTX", "compute_90")
    return _wheel(folder, "nvdemo", source, libraries / "libnvrtc.so.13"), libraries
