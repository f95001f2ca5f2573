"""The yardstick for wheel jobs: one inflate, CRC and SHA-256 of each member of a wheel, on two threads.

Run it as `bare_pass.py WHEEL`, and time the whole process. It uses nothing of felloe, trusts the archive,
and gives each member to the quickest inflater for its size.
"""

import hashlib
import mmap
import struct
import sys
import zipfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import deflate
from isal import isal_zlib
from zlib_ng import zlib_ng

# A local header ends with the lengths of the name and of the extra field that follow it.
LOCAL_HEADER = struct.Struct("<26xHH")
LARGEST_IN_ONE_CALL = 64 << 20
FEED = 128 << 10


def content_of(archive: memoryview, member: zipfile.ZipInfo) -> Iterator[bytes | bytearray | memoryview]:
    """Yield a member's content in pieces."""
    name_length, extra_length = LOCAL_HEADER.unpack_from(archive, member.header_offset)
    start = member.header_offset + LOCAL_HEADER.size + name_length + extra_length
    packed = archive[start : start + member.compress_size]
    if member.compress_type == zipfile.ZIP_STORED:
        yield packed
    elif member.file_size <= LARGEST_IN_ONE_CALL:
        yield deflate.deflate_decompress(packed, member.file_size)
    else:
        inflater = isal_zlib.decompressobj(-15)
        for offset in range(0, len(packed), FEED):
            yield inflater.decompress(packed[offset : offset + FEED])


def check_all(archive: memoryview, members: Iterable[zipfile.ZipInfo]) -> None:
    """Hash each member, and stop at one whose CRC is wrong."""
    for member in members:
        digest, crc = hashlib.sha256(), 0
        for piece in content_of(archive, member):
            digest.update(piece)
            crc = zlib_ng.crc32(piece, crc)
        if crc != member.CRC:
            sys.exit(f"{member.filename} is damaged")


def main(path: str) -> None:
    with open(path, "rb") as file:
        archive = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        members = [member for member in zipfile.ZipFile(file).infolist() if member.file_size]
    members.sort(key=lambda member: member.file_size, reverse=True)
    # The largest member sets the pace, so it has a thread to itself.
    with ThreadPoolExecutor(1) as pool:
        largest = pool.submit(check_all, archive, members[:1])
        check_all(archive, members[1:])
        largest.result()


if __name__ == "__main__":
    main(sys.argv[1])
