"""A RECORD decides whose a file is, wherever the installer has put it."""

import os
import sys

import pytest

from felloe.environment import Kind, Owners
from support.bundling import added, bundled, components, install_as_conda, licences, opening
from support.commands import run
from support.native import library
from support.sdks import wheel_needing, write
from support.wheels import install, make_wheel


def record(site, name, files):
    listed = "".join(f"{os.path.relpath(file, site)},,\n" for file in files)
    return write(site / f"{name}-1.0.dist-info/RECORD", listed)


@pytest.mark.parametrize(
    ("site", "file"),
    [
        ("lib/python3.13t/site-packages", "lib/libx.so.1"),
        ("lib64/python3.9/site-packages", "lib/x/plugins/libx.so.1"),
        ("lib/pypy3.10/site-packages", "share/x/x.db"),
        ("local/lib/python3.11/dist-packages", "local/lib/libx.so.1"),
        ("lib/python3/dist-packages", "bin/x"),
        ("lib/python/site-packages", "lib/libx.dylib"),
        ("lib/python", "lib/libx.so.1"),
        ("Lib/site-packages", "Library/bin/x.dll"),
        ("Python312/site-packages", "Library/bin/x.dll"),
    ],
)
def test_each_layout_of_a_prefix_is_known(tmp_path, site, file):
    owned = write(tmp_path / file)
    namesake = write(owned.parent / "other" / owned.name)
    record(tmp_path / site, "x", [owned])
    assert str(Owners().package_of(str(owned))) == "x 1.0"
    assert Owners().package_of(str(namesake)) is None


@pytest.mark.parametrize(
    "row", ["..\\..\\Library\\bin\\x.dll", "{}/Library/bin/x.dll", "../../link/bin/x.dll"]
)
def test_a_row_may_spell_its_path_otherwise(tmp_path, row):
    owned = write(tmp_path / "Library/bin/x.dll")
    (tmp_path / "link").symlink_to("Library")
    write(tmp_path / "Lib/site-packages/x-1.0.dist-info/RECORD", f"{row.format(tmp_path)},,\n")
    assert str(Owners().package_of(str(owned))) == "x 1.0"


def test_pips_files_and_condas_share_a_prefix(tmp_path):
    prefix = tmp_path / "env"
    condas, pips = write(prefix / "lib/liba.so"), write(prefix / "lib/libb.so")
    install_as_conda(prefix, "a", "2.0", [condas])
    record(prefix / "lib/python3.12/site-packages", "a", [condas])
    record(prefix / "lib/python3.12/site-packages", "b", [pips])
    owners = Owners()
    assert [owners.package_of(str(file)).kind for file in (condas, pips)] == [Kind.CONDA, Kind.WHEEL]


@pytest.mark.slow
@pytest.mark.parametrize("how", ["uv", "--prefix", "--target"])
def test_only_the_owners_plug_ins_and_licence_are_bundled(tmp_path, how):
    opener = library(
        tmp_path / "libacme.so.1", source=opening("acme", 'sprintf(name, "libacme_%s.so", here)')
    )
    files = {
        "acme": {"native/libacme.so.1": opener, "share/doc/acme/LICENSE.txt": "terms"},
        "other": {"native/libacme_other.so": library(tmp_path / "libacme_other.so")},
    }
    wheels = []
    for name, data in files.items():
        members = {f"{name}-1.0.data/data/{path}": content for path, content in data.items()}
        wheels.append(make_wheel(tmp_path / "vendor", members, name=name))
    prefix = tmp_path / "env"
    if how == "uv":
        install(prefix, *wheels)
    else:
        run(sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", how, prefix, *wheels)
    result, _ = bundled(wheel_needing(tmp_path, opener), add_path=[prefix / "native"])
    assert len(added(result)) == 1
    assert components(result)["libacme.so.1"]["purl"] == "pkg:pypi/acme@1.0"
    assert licences(result) == {"acme/share/doc/acme/LICENSE.txt": "terms"}
