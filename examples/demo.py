"""Build the toy SDK and a wheel that needs it, bundle the two, delete the SDK, and run the result."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from build_wheel import EXAMPLES, build_wheel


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
