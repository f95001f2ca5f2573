"""Counting the strings of a binary that are known file names."""

import pytest

from felloe.binary.strings import FileNames
from felloe.blob import BytesBlob

COUNTS = {"zlib.dll": 3, "my codec.dll": 1, "prüfer.dll": 2, "helper": 1, "odd(1)": 1}
STRINGS = [
    b"zlib.dll\0C:\\SDK\\ZLIB.DLL\0libzlib.dll\0zlib.dll.bak\0",
    "\0ZLib.dll\0".encode("utf-16-le"),
    b"\0plugins/My Codec.dll\0helper\0helpers\0odd(1)\0",
    "prüfer.dll\0\0".encode(),
    "prüfer.dll\0".encode("utf-16-le"),
]


@pytest.mark.parametrize("absent_names", [0, 1000], ids=["searched for one by one", "looked up by word"])
@pytest.mark.parametrize("offset", [0, 1])
def test_names_are_counted_alike_however_many_are_sought(absent_names, offset):
    data = bytes(offset) + b"".join(STRINGS) + bytes(100_000)
    names = FileNames([*COUNTS, "codec2.dll", *(f"other{number}.dll" for number in range(absent_names))])
    assert names.count(BytesBlob(data), [range(len(data))]) == COUNTS
