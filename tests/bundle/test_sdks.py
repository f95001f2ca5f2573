"""Profiles at work: finding an SDK, its companions and data, and its provenance."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from felloe.environment.packages import rpm_package_of
from support import sdks
from support.commands import run
from support.native import call, library
from support.rigs import require
from support.sdks import wheel_needing
from support.wheels import bundle, findings, make_wheel, members, names, rewrite, unpack


@pytest.fixture(scope="module")
def rocm(tmp_path_factory):
    return sdks.rocm(tmp_path_factory.mktemp("rocm"))


def sbom(wheel):
    text = next(data for name, data in members(wheel).items() if "/sboms/" in name).decode()
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    return {component["bom-ref"]: component for component in json.loads(text)["components"]}


@pytest.mark.parametrize("how", ["flag", "variable", "search path", "wheel"])
def test_companions_and_data_come_along(tmp_path, how):
    sdk = sdks.rocm(tmp_path / "rocm")
    needs = [sdk / f"lib/lib{name}.so" for name in ("amdhip64", "rocblas", "MIOpen")]
    wheel = wheel_needing(tmp_path, *needs, runpath=sdk / "lib" if how == "search path" else None)
    if how == "wheel":
        files = {
            f"_rocm_sdk_core/{path.relative_to(sdk)}": path
            for path in sdk.rglob("*")
            if path.is_file() and not path.name.endswith((".so", ".0.0"))
        }
        source = make_wheel(tmp_path, files, name="rocm_sdk_core", version="6.4.1")
    flags = {"flag": lambda: ["--sdk", f"rocm={sdk}"], "wheel": lambda: ["--sdk", f"rocm={source}"]}.get(
        how, list
    )()
    outcome = bundle(wheel, *flags, env={"ROCM_PATH": sdk} if how == "variable" else {})
    shutil.rmtree(sdk)
    assert call(unpack(outcome.wheel, tmp_path / "site") / "demo/ext.so") == 1 + 100 + 7 + 9
    assert {name.partition("/")[0] for name in names(outcome.wheel)} == {"demo", "demo.libs"}
    assert "opened at run time by libamdhip64.so.6" in outcome.stdout
    assert {component["version"] for component in sbom(outcome.wheel).values()} == {"6.4.1"}
    assert findings(outcome.wheel, status=0) == []


def test_a_named_sdk_wins_and_is_never_mixed_with_another(tmp_path, rocm):
    named = sdks.rocm(tmp_path / "named", comgr=200)
    wheel = wheel_needing(tmp_path, rocm / "lib/libamdhip64.so", rpath=rocm / "lib")
    outcome = bundle(wheel, "--sdk", f"rocm={named}", env={"ROCM_PATH": rocm})
    assert call(unpack(outcome.wheel, tmp_path / "site") / "demo/ext.so") == 201
    for path in named.glob("lib/libamd_comgr*"):
        path.unlink()
    stderr = bundle(wheel, "--sdk", f"rocm={named}", env={"LD_LIBRARY_PATH": rocm / "lib"}, status=2).stderr
    assert "libamd_comgr.so.3   opened at run time by libamdhip64.so.6" in stderr
    assert f"only {named}, which --sdk names" in stderr


def test_missing_data_stops_the_run(tmp_path):
    sdk = sdks.rocm(tmp_path / "rocm")
    shutil.rmtree(sdk / "lib/rocblas")
    wheel = wheel_needing(tmp_path, sdk / "lib/librocblas.so", rpath=sdk / "lib")
    assert "reads rocblas/**/library/**" in bundle(wheel, status=2).stderr
    bundle(wheel, "--ignore", "data-missing")


def test_an_optional_companion_draws_a_note_and_needs_include(tmp_path):
    host = tmp_path / "host"
    library(host / "libnvrtc.so.99", source='char *builtins = "libnvrtc-builtins.so.99.1";')
    library(host / "libnvrtc-builtins.so.99.1")
    wheel = wheel_needing(tmp_path, library(host / "libcublasLt.so.99"), rpath=host)
    outcome = bundle(wheel)
    assert "note[companion-optional]" in outcome.stderr and len(names(outcome.wheel)) == 3
    assert "demo.libs/libnvrtc-builtins.so.99.1" in names(bundle(wheel, "--include", "libnvrtc.so*").wheel)


def test_gpu_keeps_family_feature_and_neutral_files(tmp_path, rocm):
    wheel = wheel_needing(tmp_path, rocm / "lib/librocblas.so", rpath=rocm / "lib")

    def kept(*flags):
        outcome = bundle(wheel, *flags)
        return [Path(name).stem for name in names(outcome.wheel) if "/library/" in name], outcome.stderr

    files, stderr = kept("--gpu", "gfx90a")
    assert files == ["Kernels_gfx90a-xnack+", "Kernels_gfx90a", "TensileManifest"]
    assert "left out 3 files for other GPUs, which saved 2,000 bytes" in stderr
    assert kept("--gpu", "gfx1100")[0] == ["Kernels_gfx1100", "Kernels_gfx11xx", "TensileManifest"]
    assert len(kept("--gpu", "gfx900;gfx1101")[0]) == 3
    assert "nothing for gfx942" in bundle(wheel, "--gpu", "gfx942", status=1).stderr


def test_the_version_falls_back_to_the_header_and_then_to_a_warning(tmp_path):
    sdk = sdks.rocm(tmp_path / "rocm")
    wheel = wheel_needing(tmp_path, sdk / "lib/libamdhip64.so")
    (sdk / ".info/version").unlink()
    assert "[sdk-version-unknown]" in bundle(wheel, "--sdk", f"rocm={sdk}").stderr
    defines = (f"#define HIP_VERSION_{part}\r\n" for part in ("MAJOR 7", "MINOR 1", "PATCH 25"))
    sdks.write(sdk / "include/hip/hip_version.h", "".join(defines))
    outcome = bundle(wheel, "--sdk", f"rocm={sdk}")
    assert sbom(outcome.wheel)["demo.libs/libamdhip64.so.6"]["version"] == "7.1.25"


def test_every_bundled_file_is_in_the_sbom_and_licences_travel(tmp_path, rocm):
    extension = library(tmp_path / "ext.so", needs=[rocm / "lib/librocblas.so"], flags=["-lgomp"])
    outcome = bundle(make_wheel(tmp_path, {"demo/ext.so": extension}), "--sdk", f"rocm={rocm}")
    listed, content = sbom(outcome.wheel), members(outcome.wheel)
    assert sorted(listed) == [name for name in names(outcome.wheel) if name != "demo/ext.so"]
    blas, gomp = listed["demo.libs/librocblas.so.4"], listed["demo.libs/libgomp.so.1"]
    assert blas["name"] == "librocblas.so.4.0.0"
    assert (
        blas["hashes"][0]["content"] == hashlib.sha256((rocm / "lib/librocblas.so").read_bytes()).hexdigest()
    )
    assert content["demo-1.0.dist-info/licenses/rocm/share/doc/rocblas/LICENSE.md"] == b"terms"
    if shutil.which("dpkg-query"):
        assert gomp["version"] == run("dpkg-query", "-Wf", "${Version}", "libgomp1").stdout
        assert gomp["purl"].startswith("pkg:deb/")
        assert "demo-1.0.dist-info/licenses/libgomp1/copyright" in content


def test_a_file_that_may_not_be_redistributed_stops_the_run(tmp_path):
    closed = library(tmp_path / "lib/libhsa-amd-aqlprofile64.so.1")
    wheel = wheel_needing(tmp_path, closed, rpath=closed.parent)
    assert "[not-redistributable]" in bundle(wheel, status=1).stderr
    assert f"demo.libs/{closed.name}" in members(bundle(wheel, "--ignore", "not-redistributable").wheel)


def test_a_users_profile(tmp_path):
    sdk = sdks.toy(tmp_path / "toy sdk é")
    source = "int toy_scale(int); int ext(void) { return toy_scale(7); }"
    wheel = make_wheel(
        tmp_path, {"demo/ext.so": library(tmp_path / "ext.so", source=source, flags=[sdk / "lib/libtoy.so"])}
    )
    assert "set TOY_SDK" in bundle(wheel, "--sdk", sdks.TOY_PROFILE, status=2).stderr
    outcome = bundle(wheel, "--sdk", sdks.TOY_PROFILE, env={"TOY_SDK": sdk})
    shutil.rmtree(sdk)
    assert call(unpack(outcome.wheel, tmp_path / "site") / "demo/ext.so") == 42


def test_a_file_that_an_rpm_package_owns(tmp_path, monkeypatch):
    x = library(tmp_path / "host/libx.so")
    spec = "Name: x-libs\nVersion: 1.2\nRelease: 3\nSummary: x\nLicense: MIT\n%description\n"
    spec += f"%install\ninstall -D {x} %{{buildroot}}{x}\n%files\n{x}\n"
    # rpm keeps this user's database, and builds packages, under HOME.
    sdks.write(tmp_path / ".rpmmacros", f"%_dbpath {tmp_path}/db\n%_build_id_links none\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    run(require("rpmbuild"), "-bb", sdks.write(tmp_path / "x.spec", spec))
    run("rpm", "-i", "--justdb", "--nodeps", *tmp_path.glob("rpmbuild/RPMS/*/*.rpm"))
    package = rpm_package_of(str(x))
    assert (package.kind, package.name, package.version, package.files) == (
        "rpm",
        "x-libs",
        "1.2-3",
        (str(x),),
    )
    assert rpm_package_of(str(tmp_path / "x.spec")) is None


@pytest.mark.parametrize("pattern", ["libhsakmt.so*", "libhsak*"])
def test_include_takes_nothing_from_another_copy_of_a_named_sdk(tmp_path, rocm, pattern):
    library(tmp_path / "host/libhsakmt.so.1")
    x = library(tmp_path / "host/libx.so")
    words = [wheel_needing(tmp_path, x, rpath=x.parent), "--sdk", f"rocm={rocm}", "--include", pattern]
    assert f"{pattern} must be included" in bundle(*words, status=2).stderr
    assert f"--include {pattern} matched nothing" in bundle(*words, "--no-require-included").stderr


@pytest.mark.parametrize(
    "flags", [("--add-dll", "--include"), ("--include", "--add-dll"), ("--add-dll",) * 2]
)
def test_an_absent_include_has_one_status_under_any_spelling_and_order(tmp_path, flags):
    wheel = wheel_needing(tmp_path)
    words = [flags[0], "liba.so", flags[1], "libb.so"]
    assert "liba.so, libb.so must be included" in bundle(wheel, *words, status=2).stderr
    bundle(wheel, "--no-require-included", *words)


def test_data_is_added_for_a_copy_that_auditwheel_bundled(tmp_path, rocm):
    run(
        "auditwheel",
        "repair",
        "-w",
        tmp_path / "peer",
        wheel_needing(tmp_path, rocm / "lib/librocblas.so", rpath=rocm / "lib"),
    )
    outcome = bundle(next(tmp_path.glob("peer/*.whl")), "--sdk", f"rocm={rocm}")
    assert call(unpack(outcome.wheel, tmp_path / "site") / "demo/ext.so") == 8


def test_the_sbom_follows_later_changes(tmp_path, rocm):
    first = bundle(wheel_needing(tmp_path, rocm / "lib/librocblas.so", rpath=rocm / "lib")).wheel
    pruned = bundle(first, "--gpu", "gfx900", into=tmp_path / "pruned").wheel
    moved = rewrite("relocate", pruned, "--unversion", "librocblas*", "--local", "x").wheel
    assert sorted(sbom(moved)) == [name for name in names(moved) if ".libs/" in name]
    assert b'"version": "1.0+x"' in members(moved)["demo-1.0+x.dist-info/sboms/felloe.cdx.json"]


def test_a_companion_that_is_mangled_is_still_found_by_its_name(tmp_path):
    sdk = sdks.rocm(tmp_path / "rocm")
    outcome = bundle(wheel_needing(tmp_path, sdk / "lib/libamdhip64.so", rpath=sdk / "lib"), "--mangle", "*")
    shutil.rmtree(sdk)
    assert call(unpack(outcome.wheel, tmp_path / "site") / "demo/ext.so") == 101
