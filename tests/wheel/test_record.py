"""Reading and writing RECORD."""

import hashlib
import os

from installer.records import RecordEntry

from felloe.wheel.record import RecordRow, format_record, parse_record, read_record


def test_odd_names_survive_writing_and_reading():
    names = ["a,b.py", 'say "x".txt', "two\nlines", "é.py", os.fsdecode(b"l\xe9")]
    rows = [RecordRow.of(name, hashlib.sha256(b"x").digest(), 1) for name in names]
    assert parse_record(format_record(rows)) == rows
    assert RecordEntry.from_elements(*rows[0]).hash_.validate(b"x")


def test_an_irregular_line_loses_no_file():
    content = b"\xef\xbb\xbfa\\b.py,sha256=x,1\r\n\r\nshort.py\r\nlong.py,,2,more\r\nlast.py,,"
    assert parse_record(content) == [
        ("a/b.py", "sha256=x", "1"),
        ("short.py", "", ""),
        ("long.py", "", "2"),
        ("last.py", "", ""),
    ]


def test_a_record_that_cannot_be_read_lists_nothing(tmp_path):
    assert read_record(tmp_path) == []
    (tmp_path / "RECORD").write_text("x" * (1 << 20))
    assert read_record(tmp_path) == []
