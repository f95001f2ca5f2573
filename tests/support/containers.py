"""Writing and reading GPU containers from the formats' descriptions, with none of felloe's code.

A container is described as a list of (target, payload). Run as a program, this loads a library with the real
loader and prints what each of its wrappers points to.
"""

import ctypes
import hashlib
import json
import re
import struct
import sys
import zlib

import msgspec
from elftools.elf.elffile import ELFFile

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

FATBIN, BUNDLE = b"\x50\xed\x55\xba", b"__CLANG_OFFLOAD_BUNDLE__"
KINDS = {"compute": 1, "sm": 2, "lto": 8, "other": 64}
SUFFIXES = {"": 0, "a": 1 << 20, "f": 1 << 21}
HOST = "host-x86_64-unknown-linux-gnu-"


def fatbin(images, version=1):
    entries = b""
    for target, payload in images:
        kind, number, suffix = re.fullmatch(r"(\w+)_(\d+)([af]?)", target).groups()
        fields = KINDS[kind], 0x101, 64, len(payload), int(number), SUFFIXES[suffix] | 0x11
        entries += struct.pack("<HHIQ12xI8xQ16x", *fields) + payload
    return FATBIN + struct.pack("<HHQ", version, 16, len(entries)) + entries


def bundle(images, alignment=4096):
    named = [(HOST, b""), *((f"hipv4-amdgcn-amd-amdhsa--{target}", payload) for target, payload in images)]
    head = BUNDLE + struct.pack("<Q", len(named))
    start = len(head) + sum(24 + len(name) for name, _ in named)
    body = b""
    for name, payload in named:
        body += bytes(-(start + len(body)) % alignment)
        head += struct.pack("<3Q", start + len(body), len(payload), len(name)) + name.encode()
        body += payload
    return head + body


def compressed(images, version=3, method=1, level=3):
    plain = bundle(images)
    stream = zstd.compress(plain, level) if method else zlib.compress(plain)
    if version == 1:
        sizes = struct.pack("<I", len(plain))
    elif version == 2:
        sizes = struct.pack("<II", 24 + len(stream), len(plain))
    else:
        sizes = struct.pack("<QQ", 32 + len(stream), len(plain))
    return b"CCOB" + struct.pack("<HH", version, method) + sizes + hashlib.md5(plain).digest()[:8] + stream


def kernel_pack(units, scheme="zstd-per-kernel"):
    """`units` maps a key, such as lib/libx.so#0, to its images."""
    toc, payloads = {}, []
    for key, images in units.items():
        for target, payload in images:
            kernel = {"type": "hsaco", "ordinal": len(payloads), "original_size": len(payload)}
            toc.setdefault(key, {})[target] = kernel
            payloads.append(payload)
    arches = sorted({target for kernels in toc.values() for target in kernels})
    table = {"format_version": 1, "group_name": "x", "gfx_arches": arches, "compression_scheme": scheme}
    if scheme == "none":
        body, table["blobs"] = b"", []
        for payload in payloads:
            table["blobs"].append({"offset": 64 + len(body), "size": len(payload)})
            body += payload
    else:
        body = struct.pack("<I", len(payloads))
        for frame in map(zstd.compress, payloads):
            body += struct.pack("<I", len(frame)) + frame
        table |= {"zstd_offset": 64, "zstd_size": len(body)}
    header = struct.pack("<4sIQ", b"KPAK", 1, 64 + len(body)).ljust(64, b"\0")
    return header + body + msgspec.msgpack.encode({**table, "toc": toc})


def read_kernel_pack(data):
    table = msgspec.msgpack.decode(data[struct.unpack_from("<Q", data, 8)[0] :])
    if table["compression_scheme"] == "none":
        payloads = [data[blob["offset"] :][: blob["size"]] for blob in table["blobs"]]
    else:
        body = data[table["zstd_offset"] :][: table["zstd_size"]]
        payloads, rest = [], body[4:]
        for _ in range(int.from_bytes(body[:4], "little")):
            size = int.from_bytes(rest[:4], "little")
            payloads.append(zstd.decompress(rest[4 : 4 + size]))
            rest = rest[4 + size :]
        assert rest == b""
    units = {}
    for key, kernels in table["toc"].items():
        units[key] = [(target, payloads[kernel["ordinal"]]) for target, kernel in kernels.items()]
    assert table["gfx_arches"] == sorted({target for images in units.values() for target, _ in images})
    return units


def read_images(read):
    """Return the images of the container that `read(offset, size)` gives the bytes of."""
    magic = read(0, 4)
    if magic == FATBIN:
        return _read_fatbin(read)
    if magic == b"CCOB":
        return _read_compressed(read)
    assert read(0, 24) == BUNDLE
    images, at = [], 32
    for _ in range(*struct.unpack("<Q", read(24, 8))):
        offset, size, length = struct.unpack("<3Q", read(at, 24))
        images.append((read(at + 24, length).decode().rpartition("--")[2], read(offset, size)))
        at += 24 + length
    assert images[0][0].startswith("host-") or images[-1][0].startswith("host-")
    return [(target, payload) for target, payload in images if not target.startswith("host-")]


def images_in(data, start=0):
    return read_images(lambda offset, size: data[start + offset : start + offset + size])


def _read_fatbin(read):
    images, at = [], 16
    end = 16 + struct.unpack("<Q", read(8, 8))[0]
    while at < end:
        kind, header, size, number, flags = struct.unpack("<H2xIQ12xI8xQ", read(at, 48))
        prefix = next(name for name, value in KINDS.items() if value == kind)
        suffix = "".join(letter for letter, bit in SUFFIXES.items() if flags & bit)
        images.append((f"{prefix}_{number}{suffix}", read(at + header, size)))
        at += header + size
    assert at == end
    return images


def _read_compressed(read):
    version, method = struct.unpack("<HH", read(4, 4))
    at = {1: 20, 2: 24, 3: 32}[version]
    *sizes, md5 = struct.unpack({1: "<I8s", 2: "<II8s", 3: "<QQ8s"}[version], read(8, at - 8))
    decoder, plain = zstd.ZstdDecompressor() if method else zlib.decompressobj(), b""
    while not decoder.eof:
        # Version 1 states no size, and a read must not run off the container's last page.
        size = 1 if version == 1 else sizes[0] - at
        assert size
        plain += decoder.decompress(read(at, size))
        at += size
    assert (len(plain), hashlib.md5(plain).digest()[:8], decoder.unused_data) == (sizes[-1], md5, b"")
    return images_in(plain)


def digests(images):
    return [[target, hashlib.sha256(payload).hexdigest()] for target, payload in images]


def _wrapped(path):
    """Load a library, and return its load address and the address that each wrapper holds."""
    # The handle is glibc's link map, which starts with the load address.
    base = ctypes.c_size_t.from_address(ctypes.CDLL(path)._handle).value
    addresses = []
    with open(path, "rb") as file:
        for table in ELFFile(file).iter_sections():
            if table.name.endswith("FatBinSegment"):
                wrappers = ctypes.string_at(base + table["sh_addr"], table["sh_size"])
                addresses += [address for _, _, address, _ in struct.iter_unpack("<IIQQ", wrappers)]
    return base, addresses


def _walk(path):
    base, addresses = _wrapped(path)
    for address in addresses:
        images = read_images(lambda offset, size, start=address: ctypes.string_at(start + offset, size))
        yield {"address": address - base, "images": digests(images)}


class _Lookup(ctypes.Structure):
    _fields_ = (("isa", ctypes.c_char_p), ("size", ctypes.c_size_t), ("offset", ctypes.c_uint64))


def _file_offset(address):
    with open("/proc/self/maps") as maps:
        for line in maps:
            span, _, offset = line.split()[:3]
            start, stop = (int(edge, 16) for edge in span.split("-"))
            if start <= address < stop:
                return int(offset, 16) + address - start
    raise LookupError(address)


def _ask_comgr(path, comgr_path, isa):
    """Do as the HIP runtime does: find a bundle in the maps, and show comgr that part of the file."""
    comgr, fatbin_kind = ctypes.CDLL(comgr_path), 0x10
    with open(path, "rb") as file:
        for address in _wrapped(path)[1]:
            data, lookup, offset = ctypes.c_uint64(), _Lookup(isa.encode()), _file_offset(address)
            assert comgr.amd_comgr_create_data(fatbin_kind, ctypes.byref(data)) == 0
            slice_of_file = file.fileno(), ctypes.c_uint64(offset), ctypes.c_uint64(4096)
            assert comgr.amd_comgr_set_data_from_file_slice(data, *slice_of_file) == 0
            assert comgr.amd_comgr_lookup_code_object(data, ctypes.byref(lookup), ctypes.c_size_t(1)) == 0
            file.seek(offset + lookup.offset)
            found = file.read(lookup.size)
            assert found == ctypes.string_at(address + lookup.offset, lookup.size)
            yield hashlib.sha256(found).hexdigest() if found else None


if __name__ == "__main__":
    print(json.dumps(list(_ask_comgr(*sys.argv[1:]) if sys.argv[2:] else _walk(sys.argv[1]))))
