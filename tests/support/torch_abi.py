"""Stand-ins for torch's libraries, and extensions that need some of their symbols."""

from support.native import library
from support.wheels import make_wheel

TAG = "py3-none-manylinux_2_28_x86_64"
ADD = "_ZN2at4_ops10add_Tensor4callERKNS_6TensorES4_RKN3c106ScalarE"
GONE = "_ZN3c106detail4goneEv"
# From torch 2.9, 2.10 and 2.14.
STABLE = ("aoti_torch_get_dim", "torch_call_dispatcher", "torch_has_storage")

INIT = """
import ctypes, os, types
from . import version
from .version import __version__
_C = types.SimpleNamespace(_GLIBCXX_USE_CXX11_ABI=True)
ctypes.CDLL(os.path.join(os.path.dirname(__file__), "lib/libtorch_cpu.so"))
"""


def _libtorch(folder, symbols):
    return library(folder / "libtorch_cpu.so", source=f"int {', '.join(symbols)};")


def stand_in_torch(folder, version="2.14.1", *, symbols=(ADD, *STABLE), cuda=None, files=None, **fields):
    """A torch that can be imported, whose one library defines `symbols`."""
    files = {
        "torch/__init__.py": INIT,
        "torch/version.py": f"__version__ = {version!r}\ncuda = {cuda!r}\nhip = None\n",
        "torch/lib/libtorch_cpu.so": _libtorch(folder / f".torch-{version}", symbols),
    } | (files or {})
    return make_wheel(folder, files, name="torch", version=version, tag=TAG, **fields)


def needing(folder, *symbols, name="ops", version="1.0", requires=("torch",), needs=(), files=None):
    """An extension whose library is loaded on import, and refers to `symbols`."""
    build = folder / f".{name}-{version}"
    source = f"extern int {', '.join(symbols)};\nint *used[] = {{&{', &'.join(symbols)}}};"
    files = {
        f"{name}/__init__.py": "import torch, ctypes\nlib = ctypes.CDLL(__path__[0] + '/libops.so')\n",
        f"{name}/libops.so": library(
            build / "libops.so", source=source, needs=[_libtorch(build, symbols), *needs]
        ),
    } | (files or {})
    return make_wheel(folder, files, name=name, version=version, tag=TAG, requires=requires)
