"""The commands whose output is pinned byte for byte, and how a wheel is described for that."""

import csv
import hashlib
import shutil
import zipfile

import felloe
from released import INPUTS
from released.workshop import succeed, wheel_in
from support.wheels import assert_valid

WITH_SDK = "--sdk acme.toml=sdk --add-path host"

# Each case's last command writes the wheel that is pinned.
CASES = {
    "bundle": ["bundle @plain --add-path host"],
    "bundle-program": ["bundle @with-program --add-path host --plat manylinux_2_28_x86_64 --salt x"],
    "bundle-aarch64": ["bundle @arm --add-path host --no-mangle-all"],
    "bundle-sdk": [f"bundle @acme {WITH_SDK} --gpu chip10"],
    "bundle-tree": [f"bundle @acme {WITH_SDK} --tree"],
    "bundle-provided-by": [
        "relocate @unbundled-provider --set-rpath '*.so*=$ORIGIN' -w provider",
        "bundle @plain --provided-by @provider",
    ],
    "bundle-again": ["bundle @plain --add-path host -w first", "bundle @first --local again"],
    "bundle-recipe": ["bundle @plain --recipe recipe.toml"],
    "bundle-table": ["bundle @plain"],
    "windows": ["bundle @windows --add-path host"],
    "windows-sdk": ["bundle @windows-acme --sdk acme.toml=windows-sdk"],
    "windows-tree": ["bundle @windows-acme --sdk acme.toml=windows-sdk --tree"],
    "windows-provided-by": ["bundle @windows --provided-by @windows-provider"],
    "relocate": [
        "relocate @whole --set-rpath 'demo/*.so=$ORIGIN/lib' --set-runpath 'demo/lib/**=$ORIGIN'"
        " --unversion 'libbase*' --flatten demo/lib --clear-execstack"
    ],
    "relocate-triton": ["relocate @triton --recipe triton-rocm"],
    "relocate-table": ["relocate @whole"],
    "retag": ["retag @untidy --local rocm"],
    "retag-table": ["retag @pure"],
}


def write_wheel(case):
    """Run a case in the current folder, where the inputs are laid out, and return its wheel."""
    if case.endswith("-table"):
        shutil.copy(INPUTS / "tables.toml", "pyproject.toml")
    for command in CASES[case]:
        succeed(command)
    return wheel_in("wheelhouse").resolve()


def describe_wheel(wheel):
    """Return a line for each member, in the archive's order, with its content's hash and its header.

    Compressed bytes are left out, since they depend on the processor and the deflate library's release.
    """
    assert_valid(wheel)
    described = {}
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            content = _comparable(member.filename, archive.read(member))
            date = "{}-{:02}-{:02}T{:02}:{:02}:{:02}".format(*member.date_time)
            described[member.filename] = (
                f"size={len(content)} sha256={hashlib.sha256(content).hexdigest()[:20]} "
                f"mode={member.external_attr >> 16:o} date={date} method={member.compress_type} "
                f"flags={member.flag_bits} made-by={member.create_system}.{member.create_version} "
                f"needs={member.extract_version} extra={member.extra.hex()}"
            )
    return described


def _comparable(name, content):
    if name.endswith(".dist-info/sboms/felloe.cdx.json"):
        return content.replace(f'"{felloe.__version__}"'.encode(), b'"VERSION"')
    if name.endswith(".dist-info/RECORD"):
        # Its hashes were validated, and would only repeat what differs in other members.
        return "\n".join(row[0] for row in csv.reader(content.decode().splitlines())).encode()
    return content


def differences(pinned, written):
    """Return a line for each member that is gone, new or changed."""
    lines = [f"{name} is gone" for name in pinned if name not in written]
    lines += [f"{name} is new" for name in written if name not in pinned]
    for name in pinned:
        if name in written and written[name] != pinned[name]:
            pairs = zip(pinned[name].split(), written[name].split(), strict=True)
            lines.append(f"{name}: " + ", ".join(f"{old} became {new}" for old, new in pairs if old != new))
    if not lines and list(pinned) != list(written):
        lines.append(f"the order is now {list(written)}")
    return lines
