"""Build the toy SDK and a wheel that needs it, bundle the two, delete the SDK, and run the result."""

import base64
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

EXAMPLES = Path(os.path.relpath(Path(__file__).parent))


def build_wheel(sdk: Path, work: Path) -> Path:
    """What a build backend would make: a wheel that works only where the SDK is."""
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


def felloe(why: str, *words: object, expect: int = 0) -> None:
    command = [str(word) for word in words]
    print(f"\n# {why}\n$ felloe {shlex.join(command)}", flush=True)
    status = subprocess.run([sys.executable, "-m", "felloe", *command]).returncode
    if status != expect:
        sys.exit(f"the exit status is {status}, and should be {expect}")


def main(work: Path) -> None:
    sdk, wheelhouse, profile = work / "sdk", work / "wheelhouse", EXAMPLES / "toy.toml"
    shutil.rmtree(wheelhouse, ignore_errors=True)
    subprocess.run(["make", "-s", "-C", EXAMPLES / "sdk", f"PREFIX={sdk.resolve()}"], check=True)
    wheel = build_wheel(sdk, work)

    felloe("As built, the wheel works on this machine only.", "verify", wheel, expect=1)
    felloe(
        "Bundle the library, its plug-in and its data.",
        "bundle",
        wheel,
        "--sdk",
        f"{profile}={sdk}",
        "-w",
        wheelhouse,
    )
    shutil.rmtree(sdk)
    code = "print('the answer is', toydemo.answer()); assert toydemo.answer() == 42"
    check = ["--sdk", profile, "--import", "toydemo", "--run", code]
    felloe(
        "The SDK is deleted. Run the wheel in the clean room.", "verify", *wheelhouse.glob("*.whl"), *check
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
