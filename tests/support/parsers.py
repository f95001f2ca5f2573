"""Each parser as a function of bytes, with small valid inputs to mutate.

A function may return or raise felloe.Error. Anything else is a fault.
"""

import random
import struct
import tempfile
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

import felloe
from felloe.binary import Elf, Pe, macho, read_binary
from felloe.binary.elf import jumps as elf_jumps
from felloe.binary.elf.editor import ElfEdit, edit_elf
from felloe.binary.gpu import read_device_code
from felloe.binary.macho import jumps as macho_jumps
from felloe.binary.pe import jumps as pe_jumps
from felloe.binary.pe.editor import PeEdit, edit_pe
from felloe.blob import BytesBlob
from felloe.gpu_code import GpuSurvey
from felloe.inspect.page import render_page
from felloe.sdk import all_profiles
from felloe.sdk.targets import GpuRules
from felloe.slim.slimmer import Slimmer
from felloe.wheel import Entry, Plan, WheelName
from felloe.wheel.gpu_record import parse_gpu_record
from support import containers, macos, slimming, windows
from support.commands import run
from support.native import library, opener_source, program
from support.wheels import Link, make_wheel

_NAME = "demo-1.0-py3-none-linux_x86_64.whl"
_GPU_RULES = GpuRules(all_profiles())
_EDIT = ElfEdit(
    soname="libother.so",
    search_path=("$ORIGIN/" + "x" * 99,),
    clear_executable_stack=True,
    rename_needed={"libc.so.6": "libc.so.7"},
)


def parse_binary(data):
    blob = BytesBlob(data)
    binary = read_binary(blob)
    read_device_code(blob)
    if isinstance(binary, Elf) and binary.is_dynamic:
        with suppress(felloe.Error):
            list(elf_jumps.stray_jumps(blob, is_program=True))
        edit_elf(blob, binary, _EDIT)
    if isinstance(binary, Pe):
        with suppress(felloe.Error):
            list(pe_jumps.stray_jumps(blob))
        renames = {name: "x" * 250 + name[:1] for name in binary.needed}
        edit_pe(blob, binary, PeEdit(rename_needed=renames, clear_load_flags=True))


def parse_slim(data):
    if data.startswith(b"{"):
        parse_gpu_record(data, _NAME).serves("sm_90", _GPU_RULES.could_use)
        return
    blob = BytesBlob(data)
    plan = Plan.new(WheelName.parse(_NAME), {"demo/k": Entry(blob, binary=read_binary(blob))})
    waived = frozenset({"orphan", "unwrapped"})
    slimmed = Slimmer(plan, GpuSurvey(_GPU_RULES), jobs=1).slim(["sm_90", "gfx90a"], waived)
    for entry in slimmed.plan.entries.values():
        assert len(entry.read()) == entry.blob.size


def parse_macho(data):
    blob = BytesBlob(data)
    binary = macho.read_macho(blob)
    edit = macho.MachOEdit(install_name="x", rename_needed={macos.SYSTEM: "y"}, rpaths=("@loader_path",))
    edited = macho.edit_macho(blob, binary, edit, "x")
    reader = edited.blob.reader()
    for found in edited.binary.slices:
        if found.signed:
            assert not macho.stale_pages(found.open(reader), macho.read_signature(found.open(reader)))
    for found in binary.slices:
        macho.read_imports(found.open(blob))
        exports = macho.read_exports(found.open(blob))
        if exports is not None:
            assert "_x" not in exports or "_x" in set(exports.names())
    macho.join_slices([blob])
    macho.string_sections(blob)
    for found in binary.slices:
        list(macho_jumps.stray_jumps(found.open(blob)))


def _use_wheel(write):
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, _NAME))
        felloe.verify_wheels([path], felloe.VerifyOptions(gpu="gfx90a", jobs=1))
        render_page(felloe.inspect_path(path, jobs=1))
        options = felloe.BundleOptions(wheel_dir=Path(folder, "out"), local="x", ldpaths="", jobs=1)
        with zipfile.ZipFile(felloe.bundle_wheel(path, options).path) as written:
            assert written.testzip() is None


def parse_zip(data):
    _use_wheel(lambda path: path.write_bytes(data))


def parse_members(data):
    """An archive that is sound around names and contents that are not: NAME, FS, CONTENT, GS, and so on."""
    files = {}
    for member in data.split(b"\x1d"):
        name, _, content = member.partition(b"\x1c")
        name = name.decode(errors="replace").replace("\0", "") or "x"
        files[name] = Link(content[1:].decode(errors="replace")) if content.startswith(b"@") else content
    _use_wheel(lambda path: make_wheel(path.parent, files))


def parse_name(data):
    name, _, label = data.decode(errors="replace").partition("|")
    labelled = WheelName.parse(name).with_local(label)
    assert str(WheelName.parse(str(labelled))) == str(labelled)


def _elf_seeds(folder):
    small = ["-s", "-Wl,-z,noseparate-code,-z,norelro", "-Wl,--build-id"]
    source = opener_source("x", "liby.so")
    yield library(folder / "bfd.so", source=source, flags=small, rpath="/old")
    yield library(folder / "lld.so", source=source, flags=["-fuse-ld=lld"], runpath="$ORIGIN")
    yield program(folder / "program", flags=[*small, "-no-pie"])
    run("patchelf", "--set-rpath", "/" + "p" * 80, "--output", folder / "patched.so", folder / "bfd.so")
    yield folder / "patched.so"
    for length in (200, 3000):
        run("patchelf", "--set-rpath", "/" + "p" * length, folder / "bfd.so")
        run("patchelf", "--add-needed", "libm.so.6", folder / "bfd.so")
    yield folder / "bfd.so"


def _gpu_seeds(folder):
    ids = [b"host-x86_64-unknown-linux-gnu-", b"hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-"]
    entries = b"".join(struct.pack("<3Q", 200, 8 * at, len(name)) + name for at, name in enumerate(ids))
    plain = (b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", 2) + entries).ljust(208, b"\0")
    yield plain * 2
    packed = zlib.compress(plain)
    yield b"CCOB" + struct.pack("<HHI8x", 1, 0, len(plain)) + packed
    yield b"CCOB" + struct.pack("<HHII8x", 2, 0, 24 + len(packed), len(plain)) + packed
    # A zstd frame of one block that is stored as it is.
    frame = (
        b"\x28\xb5\x2f\xfd\x20" + bytes([len(plain)]) + (len(plain) << 3 | 1).to_bytes(3, "little") + plain
    )
    yield b"CCOB" + struct.pack("<HHQQ8x", 3, 1, 32 + len(frame), len(plain)) + frame
    entry = struct.pack("<H2xIQ12xI8xQ", 2, 48, 16, 90, 0) + bytes(16)
    yield struct.pack("<IHHQ", 0xBA55ED50, 1, 16, 2 * len(entry)) + entry * 2
    code = library(folder / "code.so", flags=["-s", "-Wl,-z,noseparate-code,-z,norelro"]).read_bytes()
    for machine in (190, 224):
        yield code[:8] + b"\x08" + code[9:18] + struct.pack("<H", machine) + code[20:]


def _slim_seeds(folder):
    cuda = containers.fatbin(slimming.images("sm_80", "sm_90", "compute_90", "lto_100", size=8))
    amd = slimming.images("gfx906", "gfx90a:xnack-", size=40)
    yield cuda
    yield containers.bundle(amd, alignment=8)
    for version, method in ((1, 0), (2, 1), (3, 1)):
        yield containers.compressed(amd, version, method)
    for scheme in ("none", "zstd-per-kernel"):
        yield containers.kernel_pack({"libk.so#0": amd}, scheme)
    large = containers.fatbin(slimming.images("sm_80", "sm_90", size=9000))
    small = ["-s", "-Wl,-z,noseparate-code,-z,norelro"]
    yield slimming.gpu_library(folder / "libk.so", [large, cuda], flags=small)
    yield slimming.packed_library(folder / "libpacked.so", "libk.so", "../k_@GFXARCH@.kpack", flags=small)
    yield b'{"format": 1, "targets": ["sm_80"], "machine_code": ["sm_80"], "dropped": ["gfx90a:xnack-"]}'


def _zip_seeds(folder):
    files = {"demo/__init__.py": "x = 1\n" * 9, "demo/": "", "demo/é": Link("__init__.py")}
    yield make_wheel(folder / "deflated", files)
    yield (stored := make_wheel(folder / "stored", files, method=zipfile.ZIP_STORED))
    with zipfile.ZipFile(stored) as source, zipfile.ZipFile(folder / "wide.zip", "w") as wide:
        for name in source.namelist():
            with wide.open(name, "w", force_zip64=True) as member:
                member.write(source.read(name))
    yield folder / "wide.zip"


def _member_seeds(folder):
    yield (
        b"demo/__init__.py\x1c'doc'\n\x1ddemo/a/l\x1c@../__init__.py\x1ddemo/d\x1c@a\x1d"
        b"demo-1.0.data/scripts/s\x1c#!python\x1ddemo/rocblas/library/K_gfx90a-xnack+.dat\x1c\x1d"
        b"METADATA\x1cName: demo\nVersion: 1.0\nRequires-Dist: torch[a]>=2; os_name == 'x'\n\nbody\x1d"
        b'WHEEL\x1cTag: py3-none-linux_x86_64\nBuild: 1\n\x1dRECORD\x1cdemo/__init__.py,sha256=a,6\n"a,b",,\n'
    )


def _name_seeds(folder):
    yield b"demo-1.0+cpu-1-cp311.py3-none-manylinux_2_28_x86_64-v1.whl|rocm_7.1"
    yield b"torch-2!2.1a0.post1.dev2%2Brocm-py3-none-any (1).whl|+cu128"


def _pe_seeds(folder):
    yield windows.dll(folder / "b.dll", needs=[windows.dll(folder / "a.dll")])


def _macho_seeds(folder):
    needed = macos.dylib(folder / "liba.dylib", architectures=macos.UNIVERSAL)
    yield macos.dylib(folder / "libx.dylib", needs=[needed], rpaths=["/old"], architectures=macos.UNIVERSAL)
    yield macos.extension(folder / "unsigned.so", needed, flags=["-no_adhoc_codesign"])
    yield macos.program(folder / "program", needed, architectures=["x86_64"], flags=["-adhoc_codesign"])
    yield macos.with_chained_imports(macos.dylib(folder / "chained.dylib", needs=[needed]).read_bytes())


PARSERS = {
    "elf": (parse_binary, _elf_seeds),
    "pe": (parse_binary, _pe_seeds),
    "macho": (parse_macho, _macho_seeds),
    "gpu": (parse_binary, _gpu_seeds),
    "slim": (parse_slim, _slim_seeds),
    "zip": (parse_zip, _zip_seeds),
    "members": (parse_members, _member_seeds),
    "name": (parse_name, _name_seeds),
}


def seeds(parser, folder):
    return [seed if isinstance(seed, bytes) else seed.read_bytes() for seed in PARSERS[parser][1](folder)]


def mutate(data, seed):
    """A few changes of the kinds that hurt: extreme numbers, moved pieces, a lost end."""
    rng, data = random.Random(seed), bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 3, 8])):
        # Headers and tables lie near the two ends.
        near = rng.randrange(min(len(data), rng.choice([64, 1000, len(data)])) or 1)
        at = rng.choice([near, near, max(0, len(data) - 1 - near)])
        width, kind = rng.choice([1, 2, 4, 8]), rng.random()
        if kind < 0.45:
            top = 1 << 8 * width
            value = rng.choice([0, 1, top - 1, top // 2, top // 2 - 1, len(data) % top, rng.randrange(top)])
            data[at - at % width : at - at % width + width] = value.to_bytes(width, "little")
        elif kind < 0.75:
            data[at : at + 1] = bytes([rng.choice(b"./\\-_+,:\n\0\x7f\xff" + rng.randbytes(9))])
        elif kind < 0.95:
            start = rng.randrange(len(data) or 1)
            piece = data[start : start + rng.randrange(1, 60)]
            data[at : at + rng.choice([0, len(piece), len(piece)])] = piece
        else:
            del data[at + 1 :]
    return bytes(data)
