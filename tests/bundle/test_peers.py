"""auditwheel's and delvewheel's command lines work with only the tool's name changed."""

import re
import sys

import pefile
import pytest

from felloe.cli.dispatch import build_parser
from felloe.cli.parser import long_flags
from felloe.cli.peers.command_lines import expand_abbreviations
from felloe.cli.peers.repair import RepairFlags
from support import sdks
from support.commands import felloe, run
from support.native import library
from support.wheels import make_wheel, members, names, unpack
from support.windows import TAG, dll, extension, wine_python

INIT = "from ._C import *\n"
OWN_FLAGS = long_flags(RepairFlags, hidden_too=True)


def repair(wheel, *flags, **options):
    outcome = felloe("repair", "-w", wheel.parent / "fixed", "-v", wheel, *flags, **options)
    outcome.wheel = next(wheel.parent.glob("fixed/*.whl"), None)
    return outcome


@pytest.fixture
def linux_wheel(tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "host"))
    return sdks.wheel_needing(tmp_path, library(tmp_path / "host/libx.so.1"))


@pytest.fixture
def host(tmp_path):
    return dll(tmp_path / "host/x.dll", value=3).parent


@pytest.fixture
def windows_wheel(tmp_path, host):
    module = extension(tmp_path / "_C.pyd", host / "x.dll")
    return lambda files=(): make_wheel(
        tmp_path, {"demo/__init__.py": INIT, "demo/_C.pyd": module, **dict(files)}, tag=TAG
    )


def flags_in_help(*command):
    options = run(sys.executable, "-m", *command, "--help").stdout.partition("\noptions:")[2]
    headings = re.findall(r"^  (-.*?)(?:  |$)", options, re.MULTILINE)
    return re.findall(r"(?<!\S)--?[\w-]+", " ".join(headings))


@pytest.mark.parametrize("tool", ["auditwheel", "delvewheel"])
@pytest.mark.parametrize("command", ["repair", "show"])
def test_every_flag_of_the_installed_peer_is_known_and_so_is_its_shortest_abbreviation(tool, command):
    flags = flags_in_help(tool, command)
    parser = build_parser(["bundle"])[1]["bundle"]
    assert len(flags) > 4
    for flag in set(flags) - {"-h", "--help"}:
        value = "none" if flag == "--patcher" else "1"
        assert flag not in parser.parse_known_args(["a.whl", flag, value])[1]
    long = [flag for flag in flags_in_help(tool, "repair") if flag.startswith("--")]
    if tool == "delvewheel":
        long += ["--no-diagnostic", "--extract-dir"]  # Its help leaves these out.
    for flag in long:
        starts = (flag[:length] for length in range(6, len(flag)))
        shortest = next((each for each in starts if sum(other.startswith(each) for other in long) == 1), flag)
        assert expand_abbreviations([f"{shortest}=1"], OWN_FLAGS) == [f"{flag}=1"]


def test_only_the_peers_commands_take_abbreviations_and_their_flags_stay_out_of_help(linux_wheel):
    assert "libx" not in " ".join(names(repair(linux_wheel, "--ex", "libx*", "--no-up", "--only").wheel))
    assert "did you mean '--exclude'" in felloe("bundle", linux_wheel, "--exclud", "x", status=2).stderr
    assert not re.search("--(patcher|add-dll|custom-patch|extract-dir)", felloe("bundle", "--help").stdout)


def test_a_flag_with_no_meaning_here_says_so(linux_wheel):
    flags = ["--allow-pure-python-wheel", "--patcher=patchelf", "--analyze-existing", "--extract-dir=x"]
    said = repair(linux_wheel, *flags).stderr
    assert all(f"note: {flag.partition('=')[0]} is not needed" in said for flag in flags)


def test_with_no_patcher_a_wheel_that_needs_an_edit_fails(linux_wheel):
    assert "the patcher is `none`" in repair(linux_wheel, env={"AUDITWHEEL_PATCHER": "none"}, status=2).stderr


def test_a_peers_flag_can_be_saved_for_the_command(linux_wheel, tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.felloe.bundle]\npatcher = "none"\n')
    assert "the patcher is `none`" in repair(linux_wheel, cwd=tmp_path, status=2).stderr


def test_delocates_flags_draw_a_note_on_another_systems_wheel(linux_wheel):
    outcome = repair(linux_wheel, "-e", "libx")
    assert "--exclude-containing is for macOS wheels" in outcome.stderr
    assert "libx" in " ".join(names(outcome.wheel))


def test_auditwheels_compression_variable(linux_wheel):
    stored = repair(linux_wheel, env={"AUDITWHEEL_ZIP_COMPRESSION_LEVEL": "0"}).wheel
    assert stored.stat().st_size > sum(map(len, members(stored).values()))


def test_the_isa_check_can_be_left_out_of_the_tag(tmp_path):
    module = library(tmp_path / "_C.so", flags=["-Wl,-z,x86-64-v3"])
    wheel = make_wheel(tmp_path, {"demo/_C.so": module})
    assert (
        "would write wheelhouse/demo-1.0-py3-none-linux_x86_64" in felloe("show", wheel, cwd=tmp_path).stdout
    )
    repair(wheel, "--plat", "manylinux_2_28_x86_64", status=2)
    ours = repair(wheel, "--plat", "manylinux_2_28_x86_64", "--disable-isa-ext-check").wheel
    run(
        "auditwheel",
        "repair",
        "--plat",
        "manylinux_2_28_x86_64",
        "--disable-isa-ext-check",
        "-w",
        tmp_path / "peer",
        wheel,
    )
    assert [path.name for path in tmp_path.glob("peer/*")] == [ours.name]


def test_show_lists_what_is_found_and_what_is_missing_and_writes_nothing(tmp_path):
    found, gone = library(tmp_path / "host/libx.so.1"), library(tmp_path / "host/libgone.so.1")
    wheel = sdks.wheel_needing(tmp_path, found, gone)
    gone.unlink()
    said = felloe("-v", "show", wheel, "--ldpaths", found.parent, cwd=tmp_path).stdout
    assert "demo.libs/libx-" in said and "libgone.so.1, which was not found" in said
    assert not (tmp_path / "wheelhouse").exists()


def test_lddtree_finds_what_auditwheels_does(tmp_path):
    inner = library(tmp_path / "host/libinner.so.1")
    outer = library(tmp_path / "libouter.so", needs=[library(tmp_path / "host/libx.so.1", needs=[inner])])
    moved = inner.parent.rename(tmp_path / "moved")
    assert felloe("lddtree", outer).json["libraries"]["libx.so.1"]["path"] is None
    libraries = felloe("lddtree", outer, "--ldpaths", moved).json["libraries"]
    assert libraries["libinner.so.1"]["realpath"] == str(moved / inner.name)
    assert str(moved / inner.name) in run("auditwheel", "lddtree", outer, "--ldpaths", moved).stderr


def test_needed_and_replace_needed(tmp_path, host):
    user = dll(tmp_path / "user.dll", needs=[host / "x.dll"])
    felloe("replace-needed", "-change", "X.DLL", "a-much-longer-name.dll", user)
    assert b"a-much-longer-name.dll" in [entry.dll for entry in pefile.PE(user).DIRECTORY_ENTRY_IMPORT]
    assert felloe("needed", user).stdout == run(sys.executable, "-m", "delvewheel", "needed", user).stdout
    before = user.read_bytes()
    assert (
        "does not import x.dll"
        in felloe("replace-needed", "-change", "x.dll", "y.dll", user, status=2).stderr
    )
    assert user.read_bytes() == before


def test_repair_searches_path_and_passes_over_an_absent_folder(windows_wheel, host):
    wheel = windows_wheel()
    repair(wheel, "--no-use-path", env={"PATH": host}, status=2)
    outcome = repair(wheel, "--add-path", "C:\\absent;other", env={"PATH": host})
    assert "--add-path names C:\\absent, which does not exist" in outcome.stderr
    assert any(name.startswith("demo.libs/x-") for name in names(outcome.wheel))


def test_an_include_that_is_absent_or_also_excluded(windows_wheel, host):
    wheel, flags = windows_wheel(), ["--add-path", host]
    assert (
        "gone.dll must be included" in repair(wheel, *flags, "--add-dll", "x.dll:gone.dll", status=2).stderr
    )
    absent = [*flags, "--include", "gone.dll"]
    assert "gone.dll must be included" in repair(wheel, *absent, status=2).stderr
    assert "warning[pattern-unused]" in repair(wheel, *absent, "--no-require-included").stderr
    assert "warning[flags-conflict]" in repair(wheel, *flags, "--include", "x.dll", "--no-dll", "X*").stderr


def test_symbols_and_import_libraries_come_along(windows_wheel, host):
    for name in ("X.pdb", "x.lib", "other.pdb"):
        sdks.write(host / name)

    def extras(*flags):
        result = repair(windows_wheel(), "--add-path", host, *flags).wheel
        return sorted(name for name in names(result) if name.endswith((".pdb", ".lib")))

    assert extras("--include-symbols") == ["demo.libs/X.pdb"]
    assert extras("--include-imports", "--strip") == ["demo.libs/x.lib"]


def test_ignore_existing_leaves_the_wheels_dlls_unedited(tmp_path, windows_wheel, host):
    own = dll(tmp_path / "own.dll", needs=[host / "x.dll"])
    wheel, flags = windows_wheel({"demo/own.dll": own}), ["--add-path", host]
    kept = members(repair(wheel, *flags, "--ignore-existing").wheel)
    assert kept["demo/own.dll"] == own.read_bytes() and "demo.libs/x.dll" in kept
    assert "demo.libs/x.dll" not in names(repair(wheel, *flags, "--ignore-in-wheel", "--with-mangle").wheel)
    repair(wheel, *flags, "--with-mangle", status=2)


@pytest.mark.parametrize("marked", ["demo/__init__.py", "first.py"])
def test_a_custom_patch_runs_where_the_comment_is(tmp_path, windows_wheel, host, marked):
    flags = ["--add-path", host, "--custom-patch"]
    assert "no module has the line" in repair(windows_wheel(), *flags, status=2).stderr
    source = "before = 1\r\n#delvewheel : patch\r\n" + INIT.replace("._C", "demo._C")
    result = repair(windows_wheel({"first.py": "", marked: source}), *flags).wheel
    lines = members(result)[marked].decode().split("\r\n")
    assert lines[0] == "before = 1" and "import _felloe_init" in lines[1]
    assert marked == "demo/__init__.py" or members(result)["demo/__init__.py"] == INIT.encode()
    code = "import first, demo; print(demo.call())"
    assert wine_python("-c", code, path=[unpack(result, tmp_path / "site")]).stdout.strip() == "3"
