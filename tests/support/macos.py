"""Building Mach-O files with clang and lld, and asking LLVM's and Apple's tools about them."""

import hashlib
import re
import shutil
import struct
import sys
from pathlib import Path

from filelock import FileLock

from felloe.binary.macho import MachOEdit, edit_macho, is_macho, read_macho
from felloe.blob import FileBlob
from support.commands import run
from support.conda import create_environment
from support.native import symbol
from support.rigs import CACHE, require
from support.wheels import unpack

TAG = "cp311-cp311-macosx_11_0_arm64"
UNIVERSAL = ("x86_64", "arm64")
SYSTEM = "/usr/lib/libSystem.B.dylib"
_CCTOOLS = CACHE / "cctools"

_STUB = """--- !tapi-tbd
tbd-version: 4
targets: [ x86_64-macos, arm64-macos ]
install-name: '{install_name}'
exports:
  - targets: [ x86_64-macos, arm64-macos ]
    symbols: [ {symbols} ]
...
"""


def llvm(name):
    """The path of an LLVM tool."""
    return require(name)


def cctools():
    """A folder with Linux builds of otool, install_name_tool, lipo and ld, and sigtool as codesign."""
    require("micromamba")
    CACHE.mkdir(exist_ok=True)
    plain = _CCTOOLS / "plain"
    with FileLock(CACHE / "cctools.lock"):
        if not (plain / "codesign").exists():
            create_environment(_CCTOOLS, "cctools_osx-arm64", "ld64_osx-arm64", "sigtool")
            plain.mkdir()
            for name in ("otool", "install_name_tool", "lipo", "ld", "codesign_allocate"):
                (tool,) = (_CCTOOLS / "bin").glob(f"arm64-apple-darwin*-{name}")
                (plain / name).symlink_to(f"../bin/{tool.name}")
            (plain / "codesign").symlink_to("../bin/codesign")
    return plain


def conda_libraries():
    """The folder of conda-forge's arm64 libtiff, libgfortran and OpenMP, with all that they need."""
    require("micromamba")
    prefix = CACHE / "macos-libraries"
    with FileLock(CACHE / "macos-libraries.lock"):
        if not (prefix / "ready").exists():
            create_environment(prefix, "libtiff", "libgfortran5", "llvm-openmp", platform="osx-arm64")
            (prefix / "ready").touch()
    return prefix.resolve() / "lib"


def stub(path, install_name, *functions):
    """A text stub, which stands for a library at link time as the SDK's stubs do."""
    path.parent.mkdir(parents=True, exist_ok=True)
    symbols = ", ".join(f"_{function}" for function in functions) or "dyld_stub_binder"
    path.write_text(_STUB.format(install_name=install_name, symbols=symbols))
    return path


def link(path, source, *flags, architectures=("arm64",), minimum="11.0", sdk="14.0", linker=None):
    """Compile C with no headers and link it. `minimum` may map each architecture to its own version."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    source_file = path.with_name(f".{path.name}.c")
    source_file.write_text(source)
    system = stub(path.with_name(f".{path.name}.tbd"), SYSTEM)
    scratch = [source_file, system]
    thin_files = []
    for architecture in architectures:
        version = minimum[architecture] if isinstance(minimum, dict) else minimum
        compiled = path.with_name(f".{path.name}.o")
        run(
            require("clang"),
            "-target",
            f"{architecture}-apple-macos{version}",
            "-c",
            source_file,
            "-o",
            compiled,
        )
        target = ["-arch", architecture, "-platform_version", "macos", version, sdk]
        run(linker or llvm("ld64.lld"), *target, compiled, *flags, system, "-o", path)
        compiled.unlink()
        if len(architectures) > 1:
            thin_files.append(path.rename(path.with_name(f".{path.name}.{architecture}")))
    if thin_files:
        run(llvm("llvm-lipo"), "-create", *thin_files, "-output", path)
    for file in scratch + thin_files:
        file.unlink()
    return path


def _calling(function, needs):
    declarations = "".join(f"int {symbol(need)}(void);\n" for need in needs)
    calls = "".join(f" + {symbol(need)}()" for need in needs)
    return f"{declarations}int {function}(void) {{ return 1{calls}; }}\n"


def _search_flags(rpaths, room):
    return ["-headerpad", f"{room:x}", *(word for rpath in rpaths for word in ("-rpath", rpath))]


def dylib(path, *, needs=(), install_name=None, rpaths=(), source=None, room=512, flags=(), **options):
    """libx.dylib exports x(), which calls the function of each of `needs`. Its id is its absolute path."""
    source = source or _calling(symbol(path), needs)
    identity = ["-dylib", "-install_name", install_name or path]
    return link(path, source, *identity, *needs, *_search_flags(rpaths, room), *flags, **options)


def extension(path, *needs, rpaths=(), source=None, room=512, flags=(), **options):
    """An extension module as setuptools links one: a bundle that leaves Python's symbols to a flat lookup."""
    source = source or _calling("call", needs)
    source += "void *PyModuleDef_Init(void *);\nvoid *PyInit__C(void) { return PyModuleDef_Init(0); }\n"
    kind = ["-bundle", "-undefined", "dynamic_lookup"]
    return link(path, source, *kind, *needs, *_search_flags(rpaths, room), *flags, **options)


def program(path, *needs, rpaths=(), room=512, flags=(), **options):
    return link(path, _calling("main", needs), *needs, *_search_flags(rpaths, room), *flags, **options)


def with_chained_imports(data):
    """The same thin file, importing _a through chained fixups, which lld before 16 cannot write."""
    start = data.index(struct.pack("<II", 0x80000022, 48))
    table_offset = struct.unpack_from("<I", data, start + 16)[0]
    table = struct.pack("<8I", 0, 0, 28, 32, 1, 1, 0, 1) + b"_a\0"
    changed = bytearray(data)
    struct.pack_into("<4I", changed, start, 0x80000034, 48, table_offset, len(table))
    changed[table_offset : table_offset + len(table)] = table
    return bytes(changed)


def commands(path, architecture="all"):
    """What llvm-objdump shows: lists under id, needed and rpaths. It must have no complaint."""
    outcome = run(llvm("llvm-objdump"), "--macho", f"--arch={architecture}", "--private-headers", path)
    assert outcome.stderr == ""
    found = {"id": [], "needed": [], "rpaths": []}
    pattern = r"cmd (LC_\w+_DYLIB|LC_RPATH)\n.*\n +(?:name|path) (.*) \(offset \d+\)"
    for command, value in re.findall(pattern, outcome.stdout):
        found[{"LC_ID_DYLIB": "id", "LC_RPATH": "rpaths"}.get(command, "needed")].append(value)
    return found


def assert_loadable(site):
    """Each slice of each file finds every library in `site` by its own rpaths, and has a valid signature."""
    for path in sorted(site.rglob("*")):
        data = path.read_bytes() if path.is_file() else b""
        if not thin_slices(data)[0].startswith(b"\xcf\xfa\xed\xfe"):
            continue
        for thin, state in zip(thin_slices(data), signature_states(data), strict=True):
            architecture = _architecture(thin)
            assert state == "valid" or (state, architecture) == ("unsigned", "x86_64"), path
            shown = commands(path, architecture)
            for kind in ("needed", "rpaths"):
                assert len(set(shown[kind])) == len(shown[kind]), path
            for name in shown["needed"]:
                if not name.startswith(("/usr/lib/", "/System/")):
                    library = _resolve(name, shown["rpaths"], path)
                    assert library.is_relative_to(site.resolve()), f"{path} needs {name}"
                    assert architecture in map(_architecture, thin_slices(library.read_bytes()))


def _architecture(thin):
    return {0x0100000C: "arm64", 0x01000007: "x86_64"}[struct.unpack_from("<I", thin, 4)[0]]


def _resolve(name, rpaths, needer):
    candidates = [name.replace("@rpath", rpath) for rpath in rpaths] if "@rpath" in name else [name]
    paths = [Path(candidate.replace("@loader_path", str(needer.parent))) for candidate in candidates]
    found = [path.resolve() for path in paths if path.is_file()]
    assert found, f"{needer} does not find {name}"
    return found[0]


def with_libraries_moved_out(wheel, folder, moved=r"/\.dylibs/"):
    """A published wheel as it was before its repair.

    The libraries whose paths match `moved` go to `folder`/libraries, and files ask for them by `@rpath`.
    Their headers have no room for a long rpath, so give that folder as --add-path or DYLD_LIBRARY_PATH.
    """
    libraries = Path(folder, "libraries")
    libraries.mkdir(parents=True)
    unpacked = unpack(wheel, Path(folder, "unpacked"))
    files = [path for path in sorted(unpacked.rglob("*")) if path.is_file()]
    leaving = {path.name for path in files if re.search(moved, path.as_posix())}
    for path in files:
        blob = FileBlob(path)
        if not is_macho(blob.read(0, 8)):
            continue
        binary = read_macho(blob)
        names = [name for name in binary.needed if name[0] == "@" and Path(name).name in leaving]
        edit = MachOEdit(rename_needed={name: f"@rpath/{Path(name).name}" for name in names})
        content = b"".join(edit_macho(blob, binary, edit, path.name).blob.chunks())
        path.write_bytes(content)
        if re.search(moved, path.as_posix()):
            path.rename(libraries / path.name)
    run(sys.executable, "-m", "wheel", "pack", unpacked, "-d", folder)
    shutil.rmtree(unpacked)
    return next(Path(folder).glob("*.whl")), libraries


def thin_slices(data):
    if not data.startswith(b"\xca\xfe\xba\xbe"):
        return [data]
    (count,) = struct.unpack_from(">I", data, 4)
    places = [struct.unpack_from(">II", data, 16 + 20 * number) for number in range(count)]
    return [data[offset : offset + size] for offset, size in places]


def signature_states(data):
    """For each 64-bit slice "valid", "stale" or "unsigned", worked out without felloe as the kernel does."""
    return [_signature_state(thin) for thin in thin_slices(data)]


def _signature_state(data):
    offset = 32
    for _ in range(struct.unpack_from("<I", data, 16)[0]):
        command, size, start, room = struct.unpack_from("<4I", data, offset)
        if command == 0x1D:
            break
        offset += size
    else:
        return "unsigned"
    assert start + room == len(data)
    for number in range(struct.unpack_from(">I", data, start + 8)[0]):
        directory = start + struct.unpack_from(">I", data, start + 16 + 8 * number)[0]
        if data[directory : directory + 4] != b"\xfa\xde\x0c\x02":
            continue
        hashes, count, limit, size, kind, page_log2 = struct.unpack_from(">I8xIIBBxB", data, directory + 16)
        pages = [data[at : min(at + (1 << page_log2), limit)] for at in range(0, limit, 1 << page_log2)]
        actual = b"".join(hashlib.new({1: "sha1", 2: "sha256"}[kind], page).digest() for page in pages)
        if limit != start or actual != data[directory + hashes :][: count * size]:
            return "stale"
    return "valid"
