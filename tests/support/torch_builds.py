"""Small wheels with the names and metadata of real PyTorch and ROCm builds."""

import base64
import hashlib
import io
import sys
import sysconfig
import tarfile
import zipfile
from pathlib import Path

PYTHON = "cp{}{}".format(*sys.version_info)
PLATFORM = sysconfig.get_platform().replace("-", "_").replace(".", "_")
NATIVE = f"{PYTHON}-{PYTHON}-{PLATFORM}"
ANY_PYTHON = f"py3-none-{PLATFORM}"
PURE = "py3-none-any"

# FAKE_GPUS lists the GPUs that this torch sees. One named with a ! has no kernels.
_TORCH = """
import os, types
__version__ = {version!r}
version = types.SimpleNamespace(hip={hip!r}, cuda={cuda!r})
_gpus = [name for name in os.environ.get("FAKE_GPUS", "").split(",") if name]
cuda = types.SimpleNamespace(
    is_available=lambda: bool(_gpus), device_count=lambda: len(_gpus), get_device_properties=_gpus.__getitem__
)
class Tensor:
    def __init__(self, rows): self.rows = rows
    def __add__(self, other):
        return Tensor([[a + b for a, b in zip(*pair)] for pair in zip(self.rows, other.rows)])
    def __matmul__(self, other):
        columns = list(zip(*other.rows))
        return Tensor([[sum(a * b for a, b in zip(row, col)) for col in columns] for row in self.rows])
    def sum(self): return Tensor(sum(map(sum, self.rows)))
    def item(self): return self.rows
    tolist = item
tensor = Tensor
def ones(height, width, device):
    if _gpus[int(device.partition(":")[2])].endswith("!"):
        raise RuntimeError("HIP error: hipErrorInvalidImage")
    return Tensor([[1] * width] * height)
"""

_VISION = """
import types, torch
__version__ = {version!r}
def _nms(boxes, scores, threshold):
    if torch.__version__.partition("+")[2] != __version__.partition("+")[2]:
        raise RuntimeError("operator torchvision::nms does not exist")
    return torch.tensor([0, 2])
ops = types.SimpleNamespace(nms=_nms)
"""

_ROCM_SDK = """
import pathlib, sys
def main():
    pathlib.Path(__file__).with_name("ran").write_text(" ".join(sys.argv[1:]))
"""

_BACKEND = """
import glob, shutil
def build_wheel(folder, config_settings=None, metadata_directory=None):
    [name] = glob.glob("*.whl")
    shutil.copy(name, folder)
    return name
"""


def metadata(name, version, requires=(), extras=(), python=None):
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Python: {python}"] if python else []
    lines += [f"Provides-Extra: {extra}" for extra in extras]
    lines += [f"Requires-Dist: {requirement}" for requirement in requires]
    return "\n".join([*lines, "", "A description.", ""])


def wheel(folder, name, version, *, tag=PURE, files=None, variant="", scripts="", **fields):
    stem = f"{name.replace('-', '_')}-{version}"
    contents = (
        {f"{name.replace('-', '_')}/__init__.py": f"__version__ = {version!r}\n"}
        if files is None
        else dict(files)
    )
    contents[f"{stem}.dist-info/METADATA"] = metadata(name, version, **fields)
    contents[f"{stem}.dist-info/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n"
    if scripts:
        contents[f"{stem}.dist-info/entry_points.txt"] = f"[console_scripts]\n{scripts}\n"
    contents = {path: data.encode() if isinstance(data, str) else data for path, data in contents.items()}
    record = "".join(f"{path},sha256={_digest(data)},{len(data)}\n" for path, data in contents.items())
    contents[f"{stem}.dist-info/RECORD"] = f"{record}{stem}.dist-info/RECORD,,\n".encode()
    path = Path(folder, "-".join(filter(None, (stem, tag, variant))) + ".whl")
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for member, data in contents.items():
            archive.writestr(zipfile.ZipInfo(member), data)
    return path


def sdist(folder, name, version, *, build_requires=(), files=None, scripts="", **fields):
    """An sdist whose own backend hands over a wheel that lies inside it."""
    inner = wheel(Path(folder, ".building"), name, version, files=files, scripts=scripts, **fields)
    system = f"[build-system]\nrequires = {list(build_requires)}\n"
    system += 'build-backend = "backend"\nbackend-path = ["."]\n'
    contents = {
        "PKG-INFO": metadata(name, version, **fields).encode(),
        "pyproject.toml": system.encode(),
        "backend.py": _BACKEND.encode(),
        inner.name: inner.read_bytes(),
    }
    inner.unlink()
    inner.parent.rmdir()
    path = Path(folder, f"{name}-{version}.tar.gz")
    with tarfile.open(path, "w:gz") as archive:
        for member, data in contents.items():
            header = tarfile.TarInfo(f"{name}-{version}/{member}")
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return path


def torch(folder, version, *, tag=NATIVE, hip=None, cuda=None, code="", **fields):
    source = _TORCH.format(version=version, hip=hip, cuda=cuda) + code
    return wheel(folder, "torch", version, tag=tag, files={"torch/__init__.py": source}, **fields)


def torchvision(folder, version, *, tag=NATIVE, requires=("torch",), code="", **fields):
    files = {"torchvision/__init__.py": _VISION.format(version=version) + code}
    return wheel(folder, "torchvision", version, tag=tag, files=files, requires=requires, **fields)


def extension(folder, name, version, *, in_name_only=False, tag=NATIVE, requires=("torch",), **fields):
    """A prebuilt extension, whose `built_for` is its label. Many have that label in the file name only."""
    public, _, label = version.partition("+")
    files = {f"{name.replace('-', '_')}/__init__.py": f"built_for = {label!r}\n"}
    stated = public if in_name_only else version
    path = wheel(folder, name, stated, tag=tag, files=files, requires=requires, **fields)
    return path.rename(path.with_name(path.name.replace(f"-{stated}-", f"-{version}-")))


def trio(folder, label, versions=("2.9.1", "0.24.1", "2.9.1"), *, tag=NATIVE, **torch_fields):
    """torch, torchvision and torchaudio under one label. Like AMD's, the companions do not pin torch."""
    torch_version, vision, audio = (f"{each}+{label}" if each and label else each for each in versions)
    torch(folder, torch_version, tag=tag, **torch_fields)
    if vision:
        torchvision(folder, vision, tag=tag)
    if audio:
        wheel(folder, "torchaudio", audio, tag=tag, requires=["torch"])


def rocm_sdk(folder, version, *, gpus=(), family="", as_sdist=False, build_requires=()):
    parts = {"libraries": f"rocm-sdk-libraries{family and '-'}{family.lower()}", "devel": "rocm-sdk-devel"}
    parts |= {f"device-{gpu}": f"rocm-sdk-device-{gpu}" for gpu in gpus}
    for name in ("rocm-sdk-core", *parts.values()):
        wheel(
            folder, name.replace("-", "_"), version, tag=PURE, files={f"_{name.replace('-', '_')}/data": name}
        )
    fields = {
        "requires": [
            f"rocm-sdk-core=={version}",
            *(f'{name}=={version}; extra == "{extra}"' for extra, name in parts.items()),
        ],
        "extras": list(parts),
        "files": {"rocm_sdk/__init__.py": _ROCM_SDK},
        "scripts": "rocm-sdk = rocm_sdk:main",
    }
    if as_sdist:
        sdist(folder, "rocm", version, build_requires=build_requires, **fields)
    else:
        wheel(folder, "rocm", version, **fields)


def rocm_set(
    folder,
    sdk,
    versions=("2.9.1", "0.24.1", "2.9.1"),
    *,
    tag=NATIVE,
    gpus=(),
    requires=(),
    triton="triton",
    code="",
    **sdk_fields,
):
    """One of TheRock's builds: per family, or with device extras if there are `gpus`."""
    label = f"{'dev' if '.dev' in sdk else ''}rocm{sdk.replace('+', '.')}"
    version, vision, audio = (f"{each}+{label}" for each in versions)
    if not Path(folder, f"rocm_sdk_core-{sdk}-{PURE}.whl").exists():
        rocm_sdk(folder, sdk, gpus=gpus, **sdk_fields)
    needs = [f"rocm[libraries]=={sdk}", *requires]
    if triton:
        needs.append(f'{triton}==3.5.1+{label}; platform_system == "Linux"')
        if "linux" in tag:
            wheel(
                folder,
                triton,
                f"3.5.1+{label}",
                tag=tag,
                files={"triton/__init__.py": f"maker = {triton!r}\n"},
            )
    for name, number, make in (("torch", version, torch), ("torchvision", vision, torchvision)):
        by_extra = {f"device-{gpu}": [gpu] for gpu in gpus} | ({"device-all": gpus} if gpus else {})
        devices = [
            f'amd-{name}-device-{gpu}=={number}; extra == "{extra}"'
            for extra in by_extra
            for gpu in by_extra[extra]
        ]
        own = (
            {"requires": needs + devices, "hip": "7.2.26015", "code": code}
            if name == "torch"
            else {"requires": ["torch", *devices]}
        )
        make(folder, number, tag=tag, extras=list(by_extra), **own)
        for gpu in gpus:
            kernels = {f"{name}/.kpack/{gpu}.kpack": gpu}
            wheel(
                folder,
                f"amd-{name}-device-{gpu}",
                number,
                tag=tag,
                files=kernels,
                requires=[f"rocm-sdk-device-{gpu}=={sdk}"],
            )
    wheel(folder, "torchaudio", audio, tag=tag, requires=["torch"])


def remove(folder, pattern):
    paths = list(Path(folder).glob(pattern))
    assert paths, pattern
    for path in paths:
        path.unlink()


def _digest(data):
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
