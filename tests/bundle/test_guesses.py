"""A plug-in that is only guessed never stops a run, and guessing makes no noise."""

from pathlib import Path

import pytest

import felloe
import felloe.bundle.bundling
from support import sdks
from support.bundling import added, bundled, install_as_conda, opening, reported, warnings
from support.native import call, library
from support.rigs import require
from support.sdks import wheel_needing
from support.slimming import packed_library
from support.wheels import make_wheel

GOOD = "int plugin(void) { return 41; }"


def opener_of(lib, *names, **options):
    """A library that opens libgood.so, and that names others."""
    library(lib / "libgood.so", source=GOOD)
    table = "".join(f'const char *name{number} = "{name}";' for number, name in enumerate(names))
    source = opening("acme", 'strcpy(name, (char *volatile){"libgood.so"})') + table
    return library(lib / "libacme.so.1", source=source, runpath="$ORIGIN", **options)


def far_need(lib):
    far = library(lib / "../../gone/libfar.so.1")
    near = library(lib / "libnear.so.1", needs=[far])
    library(lib / "libguess.so", needs=[near], runpath="$ORIGIN")


def need_off_its_path(lib):
    library(lib / "libguess.so", needs=[library(lib / "libbeside.so.1")])


def truncated(lib):
    path = library(lib / "libguess.so")
    path.write_bytes(path.read_bytes()[:200])


def truncated_need(lib):
    need = library(lib / "libnear.so.1")
    library(lib / "libguess.so", needs=[need], runpath="$ORIGIN")
    need.write_bytes(need.read_bytes()[:200])


def foreign(lib):
    library(lib / "libguess.so", cc="aarch64-linux-gnu-gcc")


def takes_a_name(lib):
    library(lib / "libguess.so", soname="libgood.so", value=2)
    # So that the good one is met first.
    (lib / "libguess.so").rename(lib / "libguess.so.9")


def without_its_kernels(lib):
    packed_library(lib / "libguess.so", "lib/libguess.so", "../.kpack/guess_@GFXARCH@.kpack")


def without_its_companion(lib):
    library(lib / "libguess.so", needs=[library(lib / "libnvrtc.so.99")], runpath="$ORIGIN")


def executable_stack(lib):
    library(lib / "libguess.so", flags=["-Wl,-z,execstack"])


def refused(lib):
    library(lib / "libguess.so", flags=["-Wl,-z,nodlopen"])


def unbound(lib):
    library(lib / "libguess.so", source="int absent(void); int guess(void) { return absent(); }")


def other_version(lib):
    def build(version):
        script = sdks.write(lib.parent / "versions", f"{version} {{ global: *; }};")
        return library(lib / "libnear.so.1", flags=[f"-Wl,--version-script={script}"])

    library(lib / "libguess.so", needs=[build("NEW")], runpath="$ORIGIN")
    build("OLD")


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (far_need, "needs libfar.so.1"),
        (need_off_its_path, "needs libbeside.so.1"),
        (truncated, "is damaged"),
        (truncated_need, "is damaged, or needs a library that is"),
        (foreign, "is built for other machines"),
        (takes_a_name, "would bring a second, different libgood.so"),
        (without_its_kernels, "reads ../.kpack/guess_*.kpack"),
        (without_its_companion, "needs libnvrtc-builtins.so*"),
        (executable_stack, "asks for an executable stack"),
        (refused, "cannot be loaded: it was linked with -z nodlopen"),
        (unbound, "needs the symbol absent"),
        (other_version, "needs NEW from libnear.so.1"),
    ],
)
def test_whatever_is_wrong_with_a_guess_leaves_it_out(tmp_path, make, reason):
    lib = tmp_path / "sdk/lib"
    opener = opener_of(lib, "libguess.so")
    make(lib)
    result, site = bundled(wheel_needing(tmp_path, opener, runpath=lib), remove=[tmp_path / "sdk"])
    assert call(site / "demo/ext.so") == 42 and len(added(result)) == 2 and warnings(result) == []
    (note,) = reported(result, "plugin-left-out")
    assert note.message.endswith(f"({reason})") and "libguess.so" in note.message


def test_a_guess_that_is_too_new_for_the_tag(tmp_path):
    lib = tmp_path / "sdk/lib"
    library(lib / "libguess.so", source="int getentropy(); int guess(void) { return getentropy(0, 0); }")
    opener = library(lib / "libacme.so.1", source='const char *name = "libguess.so"; int acme(void) {}')
    wheel = wheel_needing(tmp_path, opener, rpath=lib)
    result, _ = bundled(wheel, plat="manylinux_2_17_x86_64")
    (note,) = reported(result, "plugin-left-out")
    assert "libguess.so (needs more than manylinux_2_17_x86_64 promises)" in note.message
    assert "demo.libs/libguess.so" in added(bundled(wheel, plat="manylinux_2_28_x86_64")[0])


def test_a_guess_that_may_not_be_shipped(tmp_path):
    lib = tmp_path / "sdk/lib"
    library(lib / "libguess.so")
    sdks.write(lib / "guess.db")
    text = 'format = 1\nname = "acme"\nnot-redistributable = ["lib/*guess*"]\n'
    profile = sdks.write(tmp_path / "acme.toml", text + '[linux]\nlibraries = ["libacme.so*"]\n')
    wheel = wheel_needing(tmp_path, opener_of(lib, "libguess.so", "guess.db"), rpath=lib)
    sdk = [f"{profile}={lib.parent}"]
    (note,) = reported(bundled(wheel, sdk=sdk)[0], "plugin-left-out")
    assert "guess.db, libguess.so (may not be redistributed)" in note.message
    assert "demo.libs/libguess.so" in added(bundled(wheel, sdk=sdk, ignore=["not-redistributable"])[0])


def test_the_flag_in_the_hint_brings_an_executable_stack_back(tmp_path):
    lib = tmp_path / "sdk/lib"
    executable_stack(lib)
    wheel = wheel_needing(tmp_path, opener_of(lib, "libguess.so"), rpath=lib)
    assert "demo.libs/libguess.so" in added(bundled(wheel, clear_execstack=True)[0])


def test_a_guess_may_rely_on_its_opener_and_on_other_plugins(tmp_path):
    lib = tmp_path / "sdk/lib"
    library(lib / "liba_by_name.so", needs=[library(lib / "libz_base.so")])
    library(lib / "liba_global.so", source="int acme(), z_base(); int f() { return acme() + z_base(); }")
    opener = opener_of(lib, "liba_by_name.so", "liba_global.so", "libz_base.so")
    result, site = bundled(wheel_needing(tmp_path, opener, runpath=lib), remove=[lib])
    assert len(added(result)) == 5 and reported(result, "plugin-left-out") == []
    assert call(site / "demo.libs/liba_by_name.so") == 2


def test_one_short_note_for_each_cause(tmp_path):
    lib = tmp_path / "sdk/lib"
    far = library(tmp_path / "gone/libfar.so.1")
    for number in range(6):
        library(lib / f"libnet_{number}.so", needs=[far])
    executable_stack(lib)
    result, _ = bundled(wheel_needing(tmp_path, opener_of(lib, "libnet_%d.so", "libguess.so"), rpath=lib))
    assert sorted(note.message.partition(": ")[2] for note in reported(result, "plugin-left-out")) == [
        "libguess.so (asks for an executable stack)",
        "libnet_0.so, libnet_1.so, libnet_2.so and 3 more (needs libfar.so.1)",
    ]


def test_scraps_of_data_are_not_taken_for_names(tmp_path):
    lib = tmp_path / "sdk/lib"
    opener = opener_of(lib, "a.so", "\\001m.so", "x7.so.1", "good.so", "ThlibGL.so.1", "libreal.so.2")
    result, _ = bundled(wheel_needing(tmp_path, opener, rpath=lib))
    (assumption,) = (text for text in result.assumptions if "may open" in text)
    assert assumption.endswith("may open: libreal.so.2")


def test_what_only_a_shell_or_a_reader_uses_is_no_data(tmp_path):
    lib = tmp_path / "sdk/lib"
    paths = ["bash-completion/completions/acme-tool", "zsh/site-functions/_acme", "acme/examples/demo.cfg"]
    paths += ["acme/LICENSE.txt", "acme/manual.pdf", "acme/tuning.db"]
    for path in paths:
        sdks.write(lib / "../share" / path)
    opener = opener_of(lib, *(path.rpartition("/")[2] for path in paths))
    result, _ = bundled(wheel_needing(tmp_path, opener, rpath=lib))
    assert [path for path in added(result) if "/share/" in path] == ["demo.libs/share/acme/tuning.db"]


def built_in_paths(monkeypatch, wheel):
    """The paths that the graph records for each library, by its name."""
    graphs = []
    resolve = felloe.bundle.bundling.resolve
    monkeypatch.setattr(
        felloe.bundle.bundling, "resolve", lambda *given: graphs.append(resolve(*given)) or graphs[-1]
    )
    felloe.bundle_wheel(wheel, felloe.BundleOptions(wheel_dir=wheel.parent / "out"))
    return {node.name: set(paths) for node, paths in graphs[-1].built_in_paths.items()}


def test_every_built_in_path_into_the_prefix_is_recorded(tmp_path, monkeypatch):
    root = tmp_path / "a prefix"
    lib = root / "lib/x86_64-linux-gnu"
    listed = [f"{root}/share/list/{'x' * 60}{number}" for number in range(6)]
    wanted = [f"{root}", f"{root}/etc/acme.conf", f"{lib}"]
    others = [
        f"{root}/src/a.cxx",
        f"{root}/include/a.h:12",
        f"{root}-other/etc",
        f"see {root}/x",
        "/usr/share/x",
    ]
    opener = opener_of(lib, *wanted, ":".join(["/etc/acme", *listed]), f"HOME={root}/var", *others)
    install_as_conda(root, "acme", "1.0", [opener, lib / "libgood.so"])
    paths = built_in_paths(monkeypatch, wheel_needing(tmp_path, opener, rpath=lib))
    assert paths["libacme.so.1"] == {*wanted, *listed, f"{root}/var"}


def test_a_system_librarys_built_in_paths_are_recorded(tmp_path, monkeypatch):
    crypto = Path(require("/usr/lib/x86_64-linux-gnu/libcrypto.so.3"))
    extension = library(tmp_path / "ext.so", source="", needs=[crypto], soname=False)
    paths = built_in_paths(monkeypatch, make_wheel(tmp_path, {"demo/ext.so": extension}))
    assert {"/usr/lib/ssl", f"{crypto.parent}/ossl-modules", f"{crypto.parent}/engines-3"} <= paths[
        crypto.name
    ]
