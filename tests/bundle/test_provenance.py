"""Licences, versions and membership of an SDK follow the package that owns each file."""

import pytest

from support import sdks
from support.bundling import (
    added,
    bundled,
    components,
    install_as_conda,
    install_as_wheel,
    licences,
    reported,
)
from support.native import library
from support.sdks import wheel_needing


@pytest.mark.parametrize(("record", "kind"), [(install_as_wheel, "pypi"), (install_as_conda, "conda")])
def test_in_a_shared_prefix_each_file_has_its_own_package(tmp_path, record, kind):
    root = tmp_path / "prefix"
    zstd = library(root / "lib/libzstd.so.1")
    helper = library(root / "lib/libhelper.so.1")
    blas = library(root / "lib/libhipblas.so.2", needs=[zstd, helper])
    record(root, "hipblas", "6.3.3", [blas, helper], "of hipblas")
    record(root, "zstd", "1.5.7", [zstd], "of zstd")
    record(root, "ssh", "1.0", [sdks.write(root / "share/doc/ssh/COPYING")], "of ssh")
    result, _ = bundled(wheel_needing(tmp_path, blas), sdk=[f"rocm={root}"])
    assert licences(result) == {"hipblas/LICENSE": "of hipblas", "zstd/LICENSE": "of zstd"}
    listed = components(result)
    assert {name: each["version"] for name, each in listed.items()} == {
        "libhipblas.so.2": "6.3.3",
        "libhelper.so.1": "6.3.3",
        "libzstd.so.1": "1.5.7",
    }
    assert listed["libzstd.so.1"]["purl"].startswith(f"pkg:{kind}/zstd@1.5.7")
    # Only what the SDK's packages ship keeps its name.
    assert [path[10:].partition(".")[0][:8] for path in added(result)] == ["libhelpe", "libhipbl", "libzstd-"]
    assert "demo.libs/libhelper.so.1" in added(result) and result.findings == ()


def test_a_package_with_no_licence_draws_a_warning(tmp_path):
    x = library(tmp_path / "prefix/lib/libx.so.1")
    install_as_conda(tmp_path / "prefix", "x", "1.0", [x], licence=None)
    (finding,) = reported(bundled(wheel_needing(tmp_path, x, rpath=x.parent))[0], "licence-missing")
    assert finding.severity == "warning" and "x 1.0" in finding.message


def test_a_folder_that_no_record_names_gives_its_licence_or_a_note(tmp_path):
    x = library(tmp_path / "acme/lib/libx.so.1")
    wheel = wheel_needing(tmp_path, x, rpath=x.parent)
    assert [finding.severity for finding in reported(bundled(wheel)[0], "licence-missing")] == ["note"]
    sdks.write(tmp_path / "acme/LICENSE.txt", "terms")
    assert licences(bundled(wheel)[0]) == {"acme/LICENSE.txt": "terms"}


def test_damaged_records_own_nothing(tmp_path):
    x = library(tmp_path / "prefix/lib/libx.so.1")
    sdks.write(tmp_path / "prefix/conda-meta/x-1-0.json", '{"files": ["lib/libx.so.1"')
    sdks.write(tmp_path / "prefix/x-1.dist-info/RECORD", '"libx.so.1\0')
    assert "purl" not in components(bundled(wheel_needing(tmp_path, x, rpath=x.parent))[0])["libx.so.1"]
