"""Finding the C strings in a binary that name libraries or folders."""

import re

from felloe.blob import CHUNK, Blob

_LONGEST = 512


def strings_containing(blob: Blob, needles: tuple[str, ...]) -> set[str]:
    """Every printable, NUL-terminated string that holds one of `needles`."""
    found: set[str] = set()
    reader, carried = blob.reader(), b""
    for offset in range(0, blob.size, CHUNK):
        data = carried + reader.read(offset, CHUNK)
        for needle in (needle.encode("utf-8", "surrogateescape") for needle in needles):
            # Strings that start in the first half of the carried bytes were seen whole in the last round.
            at = len(carried) // 2
            while (at := data.find(needle, at)) >= 0:
                end = data.find(b"\0", at, at + _LONGEST)
                if end >= 0:
                    backwards = data[max(0, at - _LONGEST) : end][::-1]
                    printable = re.match(rb"[ -~]*", backwards)
                    assert printable is not None
                    found.add(printable[0][::-1].decode())
                at = max(end, at + len(needle))
        carried = data[-2 * _LONGEST :]
    return found
