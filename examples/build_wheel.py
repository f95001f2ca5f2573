"""Build a wheel that is linked against the toy SDK: build_wheel.py SDK FOLDER."""

import base64
import hashlib
import os
import platform
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

EXAMPLES = Path(os.path.relpath(Path(__file__).parent))


def build_wheel(sdk: Path, work: Path) -> Path:
    """What a build backend would make: a wheel that works only where the SDK is."""
    work.mkdir(parents=True, exist_ok=True)
    native = work / "_native.so"
    link = [f"-I{sdk}/include", f"-L{sdk}/lib", "-ltoy", f"-Wl,-rpath,{sdk.resolve()}/lib"]
    compiler = shlex.split(os.environ.get("CC", "cc"))
    subprocess.run(
        [*compiler, "-shared", "-fPIC", EXAMPLES / "package/native.c", *link, "-o", native], check=True
    )
    tag, info = f"py3-none-linux_{platform.machine()}", "toydemo-1.0.dist-info"
    files = {
        "toydemo/__init__.py": (EXAMPLES / "package/toydemo/__init__.py").read_bytes(),
        "toydemo/_native.so": native.read_bytes(),
        f"{info}/METADATA": b"Metadata-Version: 2.1\nName: toydemo\nVersion: 1.0\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n".encode(),
    }
    record = ""
    for name, data in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        record += f"{name},sha256={digest},{len(data)}\n"
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()
    wheel = work / f"toydemo-1.0-{tag}.whl"
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return wheel


if __name__ == "__main__":
    build_wheel(Path(sys.argv[1]), Path(sys.argv[2]))
