"""felloe beside delocate, which runs with Linux builds of Apple's tools."""

import os
import posixpath

import pytest

from support import macos
from support.commands import felloe, run
from support.rigs import published_wheel
from support.wheels import findings, make_wheel, names, unpack

pytestmark = pytest.mark.full

SOURCE = """
const char *TIFFGetVersion(void);
int omp_get_max_threads(void);
void _gfortran_stop_string(void);
int call(void) { _gfortran_stop_string(); return *TIFFGetVersion() + omp_get_max_threads(); }
"""


def run_peer(*words, env=None, **options):
    tools = {"PATH": f"{macos.cctools()}{os.pathsep}{os.environ['PATH']}"}
    return run(*words, env=tools | (env or {}), **options)


def without_versions(wheel):
    """delocate names a copy after the real file and felloe after the install name, so versions differ."""
    files = [name for name in names(wheel) if not name.endswith("/")]
    return sorted((posixpath.dirname(name), posixpath.basename(name).partition(".")[0]) for name in files)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A wheel whose module Apple's linker has linked against conda-forge's libraries."""
    folder = tmp_path_factory.mktemp("built")
    libraries = macos.conda_libraries()
    needs = [libraries / name for name in ("libtiff.dylib", "libomp.dylib", "libgfortran.5.dylib")]
    module = macos.extension(
        folder / "_C.so", *needs, source=SOURCE, rpaths=[libraries], linker=macos.cctools() / "ld"
    )
    files = {"demo/__init__.py": "", "demo/_C.cpython-311-darwin.so": module}
    return make_wheel(folder, files, tag=macos.TAG)


@pytest.mark.parametrize(
    ("flags", "env", "succeeds"),
    [
        (["--require-archs", "arm64"], {}, True),
        (["--require-archs", "universal2"], {}, False),
        (["-k", "-d", "-L", "libs", "--no-sanitize-rpaths"], {}, True),
        (["-e", "gfortran"], {}, True),
        (["--sanitize-rpaths"], {"MACOSX_DEPLOYMENT_TARGET": "14.2"}, True),
        (["--require-target-macos-version", "13.0"], {}, True),
    ],
)
def test_one_command_line_gives_the_same_libraries_and_tags(built, tmp_path, flags, env, succeeds):
    ours = felloe(*flags, "-w", tmp_path / "ours", "-v", built, env=env, status=None)
    theirs = run_peer("delocate-wheel", *flags, "-w", tmp_path / "theirs", "-v", built, env=env, status=None)
    assert (ours.status == 0, theirs.status == 0) == (succeeds, succeeds), ours.stderr + theirs.stderr
    if not succeeds:
        return
    (our_wheel,), (their_wheel,) = (list((tmp_path / name).iterdir()) for name in ("ours", "theirs"))
    assert our_wheel.name == their_wheel.name
    assert without_versions(our_wheel) == without_versions(their_wheel)
    assert our_wheel.stat().st_size <= 1.02 * their_wheel.stat().st_size
    if "-e" not in flags:
        macos.assert_loadable(unpack(our_wheel, tmp_path / "site"))
        for wheel in (our_wheel, their_wheel):
            assert [found for found in findings(wheel) if found[0] == "error"] == []


def test_merging_gives_the_same_files_and_tags(tmp_path):
    wheels = [published_wheel("pillow==13.0.0", f"macosx_{tag}") for tag in ("11_0_arm64", "10_10_x86_64")]
    felloe("merge", *wheels, "-w", tmp_path / "ours", "-v")
    (tmp_path / "theirs").mkdir()
    run_peer("delocate-merge", *wheels, "-w", tmp_path / "theirs", "-v")
    (ours,), (theirs,) = (list((tmp_path / name).iterdir()) for name in ("ours", "theirs"))
    assert ours.name == theirs.name
    assert names(ours) == [name for name in names(theirs) if not name.endswith("/")]
    assert ours.stat().st_size <= 1.02 * theirs.stat().st_size
    macos.assert_loadable(unpack(ours, tmp_path / "site"))
    assert [found for found in findings(ours) if found[0] == "error"] == []
