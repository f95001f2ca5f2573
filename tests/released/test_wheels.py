"""The same commands write the same wheels."""

import zipfile

import pytest

from released import PINS, read_pin
from released.workshop import wheel_in
from released.written_wheels import CASES, describe_wheel, differences, write_wheel
from support.wheels import make_wheel


@pytest.mark.parametrize("case", CASES)
def test_the_bytes_are_the_pinned_ones(workshop, monkeypatch, case):
    for variable in ("LD_SO_RPATH", "C_SO_RPATH", "LIB_SO_RPATH", "FORCE_RPATH", "MANYLINUX_VERSION"):
        monkeypatch.delenv(variable, raising=False)
    pinned = read_pin(f"wheels/{case}")
    wheel = write_wheel(case)
    changes = differences(pinned["members"], describe_wheel(wheel))
    if wheel.name != pinned["name"]:
        changes.insert(0, f"its name was {pinned['name']}")
    if changes:
        advice = f"If that is meant: python tests/released/record.py wheel {case} --reason 'WHY'"
        pytest.fail("\n".join([f"{wheel} differs from its pin:", *changes, advice]), pytrace=False)


def test_every_pin_has_its_case():
    assert {path.stem for path in (PINS / "wheels").iterdir()} == set(CASES)


def test_an_untouched_member_keeps_its_compressed_bytes(workshop):
    def compressed(wheel):
        with zipfile.ZipFile(wheel) as archive:
            member = archive.getinfo("demo/__init__.py")
        start = member.header_offset + zipfile.sizeFileHeader + len(member.filename)
        return wheel.read_bytes()[start : start + member.compress_size]

    assert compressed(write_wheel("bundle")) == compressed(wheel_in("plain"))


def test_a_difference_names_its_member(tmp_path):
    before = make_wheel(tmp_path / "before", {"same": "", "edited": "a", "mode": "", "gone": ""})
    after = make_wheel(tmp_path / "after", {"same": "", "edited": "b", "mode": ("", 0o100755), "new": ""})
    lines = differences(describe_wheel(before), describe_wheel(after))
    named = [line.split()[0].rstrip(":") for line in lines]
    assert named == ["gone", "new", "edited", "mode", "demo-1.0.dist-info/RECORD"]
    assert lines[3] == "mode: mode=100644 became mode=100755"
