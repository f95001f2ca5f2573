"""Real libraries with no profile: none is broken while felloe is silent, and a run makes each whole.

`pytest -s` prints a line for each.
"""

import shutil

import pytest

from support import stacks
from support.commands import felloe
from support.watching import bundle, python_in, watched
from support.wheels import members, unpack

pytestmark = pytest.mark.full
# The findings that tell of a part which stays behind.
TELLING = ("embedded-path", "host-coupled", "left-behind", "opens-unbundled", "plugin-left-out")


def passes_in_the_clean_room(result, expected):
    code = f"answer = demo.answer(); assert answer == {expected}, answer"
    outcome = felloe("verify", result["path"], "--json", "--import", "demo", "--run", code, status=None)
    return not any(finding["code"].startswith("run-") for finding in outcome.json["findings"])


@pytest.mark.parametrize("name", stacks.STACKS)
def test_before_and_after(tmp_path, name):
    stack = stacks.STACKS[name]
    wheel, flags = stacks.build(name, tmp_path)
    # A library may start the system's linker, which is not among the programs that a test sees.
    env = {"PATH": "/usr/bin:/bin"}

    plain = bundle(wheel, *flags, out="plain")
    said = sorted({finding["code"] for finding in plain["findings"] if finding["code"] in TELLING})
    works = passes_in_the_clean_room(plain, stack.expected)
    assert works or said
    shutil.rmtree(tmp_path / "plain")

    whole = watched(wheel, *flags, expected=stack.expected, env=env)
    assert passes_in_the_clean_room(whole, stack.expected)
    assert not any(finding["code"] == "variable-shared" for finding in whole["findings"])
    variables = [value.partition("=")[0] for value in whole["flags"] if "=" in value]
    print(f"\n{name}: with no run it {'works' if works else f'fails, after {said}'}; a run sets {variables}")


def test_the_machines_certificates_and_settings_stay_out(tmp_path):
    wheel, _ = stacks.build("openssl", tmp_path)
    names = members(watched(wheel, expected=64)["path"])
    assert not [name for name in names if name.endswith((".pem", ".crt", ".cnf", ".0"))]


def test_condas_opencl_loader_finds_the_machines_drivers_beside_the_bundled_one(tmp_path):
    wheel, _ = stacks.build("pocl", tmp_path)
    prefix = stacks.conda_prefix("pocl", stacks.STACKS["pocl"].conda)
    vendors = tmp_path / "vendors"
    shutil.copytree(prefix / "etc/OpenCL/vendors", vendors)
    # The machine lists one driver. /etc is an empty folder here, so that the list can be put in it.
    sandbox = [
        "bwrap",
        "--dev-bind",
        "/",
        "/",
        "--tmpfs",
        "/etc",
        "--ro-bind",
        vendors,
        "/etc/OpenCL/vendors",
    ]

    site = unpack(bundle(wheel, out="plain")["path"], tmp_path / "plain-site")
    assert (
        python_in(site, "import demo; print(demo.answer())", before=sandbox, env={"PATH": "/usr/bin"}) == "42"
    )

    site = unpack(watched(wheel, env={"PATH": "/usr/bin:/bin"})["path"], tmp_path / "site")
    code = """import demo, os
(folder,) = (value for name, value in os.environ.items() if name.endswith("_VENDORS"))
print(*sorted(name for name in os.listdir(folder) if name.endswith(".icd")))"""
    assert python_in(site, code, before=sandbox) == "0-pocl.icd 1-pocl.icd"
