"""Edits as pieces, held against slicing plain bytes; and writing several files, all or none."""

import random
from pathlib import Path

import pytest

from felloe import Error
from felloe.archive import Spool
from felloe.atomic import Batch
from felloe.blob import BytesBlob, EditedBlob, Zeros


def random_edit(rng, data):
    """Return some pieces, and the bytes that they make of `data`."""
    pieces, expected = [], b""
    for _ in range(rng.randrange(6)):
        start, stop = sorted(rng.randrange(len(data) + 1) for _ in range(2))
        new = rng.randbytes(rng.randrange(9))
        piece, content = rng.choice(
            [(range(start, stop), data[start:stop])] * 3 + [(new, new), (Zeros(len(new)), bytes(len(new)))]
        )
        pieces.append(piece)
        expected += content
    return pieces, expected


def test_edits_compose_and_stay_flat():
    rng = random.Random(0)
    for _ in range(300):
        expected = rng.randbytes(200)
        blob = BytesBlob(expected)
        for _ in range(4):
            pieces, expected = random_edit(rng, expected)
            blob = EditedBlob(blob, pieces)
            assert blob.size == len(expected)
            assert not any(isinstance(span.source, EditedBlob) for span in blob.spans)
            offset, size = rng.randrange(len(expected) + 5), rng.randrange(300)
            assert blob.reader().read(offset, size) == expected[offset : offset + size]
            assert b"".join(blob.chunks()) == expected


def test_a_range_outside_the_base_is_refused():
    with pytest.raises(ValueError, match="bytes 2 to 5"):
        EditedBlob(BytesBlob(b"four"), [range(2, 5)])


def test_a_spool_gives_back_what_overflowed_to_disk():
    spool = Spool()
    contents = [bytes([number]) * (7 << 20) + b"end" for number in range(4)]
    blobs = [spool.add(content) for content in contents]
    assert [isinstance(blob, BytesBlob) for blob in blobs] == [True, True, False, False]
    assert [b"".join(blob.chunks()) for blob in blobs] == contents


def write_all(paths):
    with Batch() as batch:
        for path in paths:
            with batch.writing(path) as file:
                file.write(b"new")


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_batch_replaces_every_file(tmp_path):
    (tmp_path / "a").write_bytes(b"old")
    write_all([tmp_path / "a", tmp_path / "deep" / "b"])
    assert files_in(tmp_path) == {"a": b"new", "b": b"new"}


def test_a_rename_that_fails_undoes_the_earlier_ones(tmp_path):
    (tmp_path / "a").write_bytes(b"old")
    (tmp_path / "c").mkdir()
    with pytest.raises(Error, match=r"cannot write .*c: "):
        write_all([tmp_path / "a", tmp_path / "b", tmp_path / "c"])
    assert files_in(tmp_path) == {"a": b"old"}


def test_ctrl_c_between_renames_undoes_the_earlier_ones(tmp_path, monkeypatch):
    (tmp_path / "a").write_bytes(b"old")
    rename = Path.replace

    def interrupt_at_c(path, target):
        if target.name == "c":
            raise KeyboardInterrupt
        return rename(path, target)

    monkeypatch.setattr(Path, "replace", interrupt_at_c)
    with pytest.raises(KeyboardInterrupt):
        write_all([tmp_path / "a", tmp_path / "b", tmp_path / "c"])
    assert files_in(tmp_path) == {"a": b"old"}
