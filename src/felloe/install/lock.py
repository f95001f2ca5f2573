"""Writing a chosen set down: as a pylock.toml with all that it depends on, or as constraints."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from felloe.atomic import replacing
from felloe.errors import Error, SettingsError
from felloe.install.choice import Choice
from felloe.repository.remote import RemoteIndex
from felloe.repository.urls import redact_url
from felloe.resolve.conflicts import Conflict
from felloe.resolve.solver import SetMember


def write_lock(choice: Choice, path: str | os.PathLike[str]) -> None:
    """A file for which the index gives no SHA-256 is fetched to compute one."""
    _require_file(path, "pylock.toml")
    members = choice._attempt.search.solver.with_ordinary(choice._found.members)
    if isinstance(members, Conflict):
        raise Error(f"cannot lock the set: {members.reason}", "add --extra-index-url for ordinary packages")
    markers = choice._attempt.interpreter.environment.markers
    machine = " and ".join(f"{name} == {markers[name]!r}" for name in ("sys_platform", "platform_machine"))
    header = {
        "lock-version": "1.0",
        "created-by": "felloe",
        "requires-python": f"=={markers['python_version']}.*",
        "environments": [machine],
    }
    tables = [
        _lines(header),
        *(f"[[packages]]\n{_lines(_package(members[name]))}" for name in sorted(members)),
    ]
    with replacing(Path(path)) as file:
        file.write("\n".join(tables).encode())


def write_constraints(choice: Choice, path: str | os.PathLike[str]) -> None:
    """Given to a later `pip install -c`, the file keeps another package from bringing its own torch."""
    _require_file(path, "constraints.txt")
    releases = (member.release for member in choice._found.members.values())
    with replacing(Path(path)) as file:
        file.write("".join(sorted(f"{each.project}=={each.version}\n" for each in releases)).encode())


def _require_file(path: str | os.PathLike[str], example: str) -> None:
    if not Path(path).name or Path(path).is_dir():
        raise SettingsError(f"{os.fspath(path)!r} is a folder", f"name a file, such as {example}")


def _package(member: SetMember) -> dict[str, object]:
    file, index = member.file, member.release.source
    assert isinstance(index, RemoteIndex)
    if file.digest and file.digest[0] == "sha256":
        sha256, size = file.digest[1], file.size
    else:
        with index:
            sha256, size = index.measure(file)
    record = {
        "name": file.name.text,
        "url": redact_url(file.url),
        **({"size": size} if size else {}),
        "hashes": {"sha256": sha256},
    }
    return {
        "name": member.release.project,
        "version": str(member.release.version),
        **({} if index.is_flat else {"index": redact_url(index.address)}),
        **({"wheels": [record]} if file.name.wheel else {"sdist": record}),
    }


def _lines(table: Mapping[str, object]) -> str:
    return "".join(f"{key} = {toml_value(value)}\n" for key, value in table.items())


def toml_value(value: object) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{key} = {toml_value(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(toml_value, value))}]"
    # JSON's strings, numbers and booleans are TOML's too.
    return json.dumps(value, ensure_ascii=False)
