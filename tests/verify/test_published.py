"""Published wheels draw no false error. Each error is settled by loading the file for real."""

import json
import re
import sys
import tomllib
import zipfile
from collections import Counter
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import auditwheel
import pytest

import felloe
from support import windows
from support.commands import run
from support.cuda_torch import cuda_set
from support.rigs import CACHE, published_wheel, require
from support.verifying import cxx_library, verified
from support.wheels import findings, make_wheel, unpack

pytestmark = pytest.mark.full

CORPUS = tomllib.loads(Path(__file__).with_name("corpus.toml").read_text())
WHEELS = [(group, requirement) for group, text in CORPUS.items() for requirement in text.split()]
# A warning that is not listed here is a new false alarm, or a new truth that belongs here.
WARNINGS = {
    # Its GnuTLS reads /tmp/vendor/etc/gnutls/config, a path of the machine that built it.
    "av": {"file-on-host"},
    # Two of its threading layers, which it imports in a `try`, need TBB and OpenMP from the user.
    "numba": {"library-missing"},
    "scipy": {"search-path-leak"},
    "shapely": {"search-path-leak"},
}
IMPORTS = {"av": "av", "numpy": "numpy", "pillow": "PIL.Image", "psycopg2-binary": "psycopg2", "pyzmq": "zmq"}
LOAD = "import ctypes, os, site; ctypes.CDLL(site.getsitepackages()[0] + '/%s', os.RTLD_NOW)"


def fails_to_load(wheel, finding, folder):
    """Whether every file of the finding fails in the clean room, or under Wine."""
    for path in finding.files or [finding.path]:
        if "win_amd64" in wheel.name:
            file = unpack(wheel, folder) / path
            code = "import ctypes, os, sys; os.add_dll_directory(os.getcwd()); ctypes.CDLL(sys.argv[1])"
            fails = windows.wine_python("-c", code, file.name, cwd=file.parent, status=None).status != 0
        else:
            fails = "run-failed" in {each.code for each in verified(wheel, run=[LOAD % path])}
        if not fails:
            return False
    return True


def exceeds_its_tag(wheel, finding, folder):
    """Whether auditwheel's policy for the tag lacks a version that readelf shows the file to need."""
    policies = json.loads((Path(auditwheel.__file__).parent / "policy/manylinux-policy.json").read_text())
    tag = re.search(r"manylinux_\d+_\d+", finding.message)[0]
    allowed = next(policy for policy in policies if policy["name"] == tag)["symbol_versions"]["x86_64"]
    with zipfile.ZipFile(wheel) as archive:
        shown = run("readelf", "-V", archive.extract(finding.path, folder)).stdout
    needs = re.findall(r"Name: (GLIBC|GLIBCXX|CXXABI)_(\S+)", shown)
    return any(version not in allowed[family] for family, version in needs)


def disagrees_with_its_name(wheel, finding, folder):
    with zipfile.ZipFile(wheel) as archive:
        tags = re.findall(r"Tag: \S+-(\S+)", archive.read(finding.path).decode())
    return not any(tag in re.split(r"[-.]", wheel.name) for tag in tags)


def has_a_foreign_suffix(wheel, finding, folder):
    return "." + Path(finding.path).name.partition(".")[2] not in EXTENSION_SUFFIXES


# An error about a promise cannot be settled by loading on this one machine, so other tools settle it.
ORACLES = {
    "tag-not-earned": exceeds_its_tag,
    "tag-mismatch": disagrees_with_its_name,
    "wrong-python": has_a_foreign_suffix,
}


@pytest.fixture(scope="module")
def tally():
    counts = Counter()
    yield counts
    report = ", ".join(f"{count} {what}" for what, count in counts.items())
    (CACHE / "verify-corpus.txt").write_text(f"{report}\n")
    print(f"\nverify on published wheels: {report}", file=sys.stderr)


@pytest.mark.parametrize(("group", "requirement"), WHEELS)
def test_every_error_is_true(tmp_path, tally, group, requirement):
    require("bwrap", "wine")
    wheel = published_wheel(requirement, "win_amd64" if group.startswith("windows") else None)
    project = requirement.partition("=")[0]
    found = verified(wheel, imports=[IMPORTS[project]] if group == "linux" and project in IMPORTS else [])
    errors = [finding for finding in found if finding.severity == "error"]
    false = [error for error in errors if not ORACLES.get(error.code, fails_to_load)(wheel, error, tmp_path)]
    tally.update({"wheels": 1, "true errors": len(errors) - len(false), "false errors": len(false)})
    assert false == []
    if group == "linux" and project != "torch":
        warnings = {finding.code for finding in found if finding.severity == "warning"}
        assert warnings == WARNINGS.get(project, set())


def test_lightgbm_really_needs_the_hosts_openmp():
    require("bwrap")
    wheel, code = published_wheel("lightgbm==4.7.0"), LOAD % "lightgbm/lib/lib_lightgbm.so"
    found = findings(wheel, "--run", code, status=1)
    assert {code for _, code, _, text in found if "libgomp.so.1" in text} >= {"library-missing", "run-failed"}
    findings(wheel, "--run", code, "--exclude", "libgomp*", status=0)


@pytest.mark.parametrize("requirement", ["bitsandbytes==0.50.2", "onnxruntime-gpu==1.31.1"])
def test_libraries_that_are_chosen_at_run_time_fail_nothing(requirement):
    assert felloe.verify_wheels([published_wheel(requirement)]).passed


def test_a_plugin_beside_another_release_of_its_pinned_runtime():
    plugin, runtime = published_wheel("jax-cuda13-plugin==0.10.2"), published_wheel("jax-cuda13-pjrt==0.12.1")
    assert [finding.code for finding in verified(plugin, with_=[runtime])] == ["requirement-conflict"]


def test_an_extension_of_a_newer_torch(tmp_path):
    with zipfile.ZipFile(next(cuda_set().glob("torch-*"))) as archive:
        c10 = Path(archive.extract("torch/lib/libc10.so", tmp_path))
    (symbol,) = re.findall(r"_ZN\w*13GeneratorImpl12philox_state\w+", run("nm", "-D", c10).stdout)
    built = cxx_library(tmp_path / "_ops.so", f'extern "C" void {symbol}(); void op() {{ {symbol}(); }}', c10)
    wheel = make_wheel(tmp_path, {"demo/_ops.so": built}, requires=["torch"])
    options = felloe.VerifyOptions(with_=[str(cuda_set())], gpu="sm_90")
    findings = felloe.verify_wheels([wheel], options).findings
    assert [each.code for each in findings if each.severity != "note"] == ["torch-range-wide"]
    (found,) = verified(wheel, with_=[published_wheel("torch==2.13.0")], ignore=["torch-range-wide"])
    assert found.code == "symbol-missing" and "c10::GeneratorImpl::philox_state(" in found.message


def test_the_stock_cuda_set_has_no_error_but_nvidias_tags():
    errors = [each for each in verified(*cuda_set().glob("*.whl"), gpu=["sm_90"]) if each.severity == "error"]
    assert {(each.code, each.path.partition("-")[0]) for each in errors} == {("tag-not-earned", "nvidia")}
