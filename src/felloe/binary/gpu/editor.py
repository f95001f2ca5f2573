"""Rebuilding a container with fewer images."""

import hashlib
from collections.abc import Sequence

from felloe.binary.gpu.bundle import Unpacker, rebuild_bundle, rebuild_compressed_bundle
from felloe.binary.gpu.fatbin import rebuild_fatbin
from felloe.binary.gpu.pack import rebuild_pack
from felloe.binary.gpu.records import Container, GpuImage
from felloe.blob import Piece, Reader
from felloe.errors import FormatError


def rebuild_container(reader: Reader, container: Container, kept: Sequence[GpuImage]) -> list[Piece]:
    """Return the pieces of `container` with only `kept`, in their order. Ranges are of the whole file.

    Raises FormatError if that cannot be done.
    """
    if container.format == "fatbin":
        return rebuild_fatbin(container, kept)
    if container.format == "kernel-pack":
        return rebuild_pack(reader, kept)
    if not kept:
        raise FormatError("the offload bundle has no host entry, so it cannot be emptied")
    if container.format == "bundle":
        return rebuild_bundle(container, kept)
    if container.format == "compressed-bundle":
        return [rebuild_compressed_bundle(reader, container, kept)]
    raise FormatError("a code object has one target, and cannot be slimmed")


def image_digests(reader: Reader, container: Container, images: Sequence[GpuImage]) -> list[bytes]:
    """Unpack a compressed bundle, and return the SHA-256 of each of `images`."""
    unpacker = Unpacker(reader, container.offset, container.offset + container.size)
    digests = []
    for image in images:
        sha256 = hashlib.sha256()
        for chunk in unpacker.chunks(image.offset, image.size):
            sha256.update(chunk)
        digests.append(sha256.digest())
    return digests
