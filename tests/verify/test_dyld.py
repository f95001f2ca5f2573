"""What dyld refuses, by the rules in its source. No dyld runs here."""

import struct

import pytest

from felloe.binary.macho import read_macho
from felloe.blob import BytesBlob
from felloe.errors import FormatError
from support import macos
from support.verifying import verdicts, verified
from support.wheels import bundle, make_wheel, members

# Files for this processor need no signature, so a test may change them.
INTEL = {"architectures": ("x86_64",)}
TAG = "py3-none-macosx_11_0_x86_64"
LC_UUID, LC_LOAD_DYLIB, LC_NOTE, LC_LAZY_LOAD_DYLIB_INFO = 0x1B, 0xC, 0x31, 0x3A
BUILDERS = {"libx.dylib": macos.dylib, "_C.so": macos.extension, "tool": macos.program}


def retyped(data, old, new):
    """The same thin file with the type of its first such command changed, and that command's offset."""
    offset = 32
    while struct.unpack_from("<I", data, offset) != (old,):
        offset += struct.unpack_from("<I", data, offset + 4)[0]
    changed = bytearray(data)
    struct.pack_into("<I", changed, offset, new)
    return changed, offset


def refusals(tmp_path, name, data, tag=TAG):
    wheel = make_wheel(tmp_path, {f"demo/{name}": (bytes(data), 0o100755)}, tag=tag)
    return [each.message for each in verified(wheel) if each.code == "load-refused"]


@pytest.mark.parametrize(
    ("name", "sdk", "is_refused"),
    [
        ("libx.dylib", "11.3", False),
        ("libx.dylib", "12.0", True),
        ("_C.so", "14.0", True),
        ("tool", "15.4", False),
        ("tool", "26.0", True),
    ],
)
def test_no_uuid(tmp_path, name, sdk, is_refused):
    data = BUILDERS[name](tmp_path / name, sdk=sdk, **INTEL).read_bytes()
    assert refusals(tmp_path, name, data) == []
    found = refusals(tmp_path, name, retyped(data, LC_UUID, LC_NOTE)[0])
    assert ["no LC_UUID" in message for message in found] == [True] * is_refused


def test_only_the_slices_that_the_tag_serves_count(tmp_path):
    data = macos.dylib(tmp_path / "libx.dylib", architectures=macos.UNIVERSAL).read_bytes()
    intel = macos.thin_slices(data)[0]
    data = data.replace(intel, retyped(intel, LC_UUID, LC_NOTE)[0])
    assert refusals(tmp_path, "libx.dylib", data, "py3-none-macosx_11_0_universal2")
    assert not refusals(tmp_path, "libx.dylib", data, macos.TAG)


@pytest.mark.parametrize(("sdk", "is_refused"), [("15.2", False), ("15.4", True)])
@pytest.mark.parametrize("name", ["libx.dylib", "tool"])
def test_a_file_that_links_to_nothing(tmp_path, name, sdk, is_refused):
    data = BUILDERS[name](tmp_path / name, sdk=sdk, **INTEL).read_bytes()
    found = refusals(tmp_path, name, retyped(data, LC_LOAD_DYLIB, LC_NOTE)[0])
    assert ["links to no library" in message for message in found] == [True] * is_refused


def loading_lazily(tmp_path, name, *, flags=0, path_offset=24, rpaths=()):
    """A library whose UUID gave way to a lazy load, as its SDK allows. No linker here writes one."""
    original = macos.dylib(tmp_path / "libuser.dylib", sdk="11.0", rpaths=rpaths, **INTEL).read_bytes()
    data, command = retyped(original, LC_UUID, LC_LAZY_LOAD_DYLIB_INFO)
    record = struct.pack("<IIHH3I", path_offset, 0, flags, 0, 0, 0, 0) + name.encode() + b"\0\0"
    struct.pack_into("<II", data, command + 8, len(data), len(record))
    return bytes(data + record)


@pytest.mark.parametrize(("flags", "words"), [(0, "at its first use"), (1, "for some of its functions")])
def test_a_lazily_loaded_library_is_looked_for(tmp_path, flags, words):
    files = {"demo/libuser.dylib": loading_lazily(tmp_path, "@loader_path/liblazy.dylib", flags=flags)}
    (found,) = verified(make_wheel(tmp_path, files, tag=TAG))
    assert (found.severity, found.code) == ("warning", "library-missing") and words in found.message
    files["demo/liblazy.dylib"] = macos.dylib(tmp_path / "liblazy.dylib", **INTEL)
    assert verdicts(make_wheel(tmp_path, files, tag=TAG)) == []


def test_a_lazily_loaded_library_is_bundled_if_an_rpath_can_lead_to_it(tmp_path):
    lazy = macos.dylib(tmp_path / "host/liblazy.dylib", **INTEL)
    user = loading_lazily(tmp_path, "@rpath/liblazy.dylib", rpaths=[lazy.parent])
    result = bundle(make_wheel(tmp_path, {"demo/libuser.dylib": user}, tag=TAG)).wheel
    assert any(name.endswith("/liblazy.dylib") for name in members(result)) and verdicts(result) == []
    by_path = make_wheel(tmp_path, {"demo/libuser.dylib": loading_lazily(tmp_path, str(lazy))}, tag=TAG)
    assert "such a name cannot be changed" in bundle(by_path, status=2).stderr


def test_a_damaged_record(tmp_path):
    with pytest.raises(FormatError, match="lies outside it"):
        read_macho(BytesBlob(loading_lazily(tmp_path, "libx.dylib", path_offset=4000)))
