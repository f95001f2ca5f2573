"""Reading uv.toml, `[tool.uv]` and the UV_ variables as `uv pip` does."""

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from felloe.errors import SettingsError
from felloe.repository.installers import settings as installer_settings
from felloe.repository.installers.settings import (
    IndexOption,
    InstallerSettings,
    Limit,
    LimitKind,
    Mirror,
    authorities_from_variables,
    parse_limit,
    read_limits,
)
from felloe.repository.network import Network, Proxies
from felloe.repository.urls import login_of, without_login
from felloe.settings import read_toml
from felloe.text import is_off

# Each kind of limit, with the variable that names its files and the key that lists its requirements.
_LIMITS: tuple[tuple[LimitKind, str, str], ...] = (
    ("constraint", "UV_CONSTRAINT", "constraint-dependencies"),
    ("override", "UV_OVERRIDE", "override-dependencies"),
    ("exclusion", "UV_EXCLUDE", "exclude-dependencies"),
)
# uv knows that these buckets answer 403 for a project that they lack.
_KNOWN_BUCKETS = ("https://download.pytorch.org/", "https://pypi.nvidia.com")


@dataclass(frozen=True, slots=True)
class _Index:
    mirror: Mirror
    name: str | None = None
    # It serves only the packages that name it.
    is_explicit: bool = False


class _Files:
    """Holds the tables that uv reads, from the highest rank to the lowest."""

    def __init__(self, start: Path) -> None:
        tables = list(_tables(start))
        # Any file's `[pip]` outranks every file's top level.
        self._tables = [(path, table["pip"]) for path, table in tables if isinstance(table.get("pip"), dict)]
        self._tables += tables

    def first(self, key: str) -> tuple[Any, str]:
        """Return a single value and its file, or None and nothing."""
        for path, table in self._tables:
            if key in table:
                return table[key], str(path)
        return None, ""

    def joined(self, key: str, kind: type | tuple[type, ...] = str) -> Iterator[tuple[Any, Path]]:
        """Yield each item of a list with its file. uv joins the lists of all its files."""
        for path, table in self._tables:
            items = table.get(key, [])
            if not isinstance(items, list) or not all(isinstance(item, kind) for item in items):
                raise _refused(key, path)
            for item in items:
                yield item, path


def read_uv_settings(start: Path) -> InstallerSettings:
    """Return the settings of `uv pip`, when it is run in the folder `start`."""
    start = start / os.environ.get("UV_WORKING_DIR", "")
    files = _Files(Path(os.path.abspath(start / os.environ.get("UV_PROJECT", ""))))
    limits, options = _limits(files, start)
    indexes = _indexes(files, start)
    no_index, no_index_source = files.first("no-index")
    mirrors = _links(files, start)
    # The options in files of limits rank below all settings.
    for option in options:
        source, folder = str(option.source), option.source.parent
        if option.name == "no-index":
            no_index, no_index_source = True, source
        elif option.name == "find-links":
            mirrors.append(Mirror(_located(option.location, folder), source, is_flat=True, is_index=False))
        else:
            indexes.append(
                _index({"url": option.location, "default": option.name == "index-url"}, source, folder)
            )
    if not no_index:
        mirrors = [*_in_order_of_asking(indexes), *mirrors]
    strategy = os.environ.get("UV_INDEX_STRATEGY") or files.first("index-strategy")[0]
    network = _network(files, indexes, start)
    only_binary = [name for name, _ in files.joined("only-binary")]
    has_proxy = any(files.first(key)[0] for key in ("http-proxy", "https-proxy"))
    has_login = any("@" in address for address in network.logins)
    return InstallerSettings(
        installer="uv",
        network=network,
        mirrors=tuple(mirrors),
        takes_first_index=strategy != "unsafe-best-match",
        no_index=no_index_source if no_index else None,
        limits=tuple(limits),
        forbids_builds=":all:" in only_binary or bool(files.first("no-build")[0]),
        diversion=_diversion(files),
        has_network_settings=bool(has_proxy or has_login or network.trusted_hosts),
    )


def workspace_root(folder: Path) -> Path:
    """Return the root of the uv workspace that has the project in `folder` as a member, or else `folder`."""
    for parent in folder.parents:
        if os.path.isfile(parent / "pyproject.toml"):
            return parent if folder in workspace_members(parent) else folder
    return folder


def workspace_members(root: Path) -> list[Path]:
    """Return the folders that the workspace of the pyproject.toml in `root` names, if it has one."""
    workspace = (_tool_uv(root) or {}).get("workspace")
    if not isinstance(workspace, dict):
        return []
    found: dict[str, set[Path]] = {"members": set(), "exclude": set()}
    for key, folders in found.items():
        for pattern in workspace.get(key, ()):
            for match in glob.glob(str(pattern), root_dir=root, recursive=True):
                folders.add(Path(os.path.normpath(root / match)))
    return sorted(found["members"] - found["exclude"])


def _tables(start: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield the project's settings, the user's and the system's."""
    named = os.environ.get("UV_CONFIG_FILE")
    if named:
        yield Path(named).absolute(), read_toml(Path(named))
        return
    if not is_off(os.environ.get("UV_NO_CONFIG", "")):
        return
    # Inside a project, the search begins at the root of its workspace.
    for folder in (start, *start.parents):
        if os.path.isfile(folder / "pyproject.toml"):
            start = workspace_root(folder)
            break
    for folder in (start, *start.parents):
        if os.path.isfile(folder / "uv.toml"):
            yield folder / "uv.toml", read_toml(folder / "uv.toml")
            break
        table = _tool_uv(folder)
        if table is not None:
            yield folder / "pyproject.toml", table
            break
    system_folders = []
    if is_off(os.environ.get("UV_NO_SYSTEM_CONFIG", "")):
        system_folders = installer_settings.config_folders("uv")
    user_home = os.environ.get("APPDATA" if os.name == "nt" else "XDG_CONFIG_HOME") or "~/.config"
    for folders in ([Path(os.path.expanduser(user_home), "uv")], system_folders):
        present = [folder / "uv.toml" for folder in folders if os.path.isfile(folder / "uv.toml")]
        if present:
            yield present[0], read_toml(present[0])


def _tool_uv(folder: Path) -> dict[str, Any] | None:
    if not os.path.isfile(folder / "pyproject.toml"):
        return None
    try:
        return dict(read_toml(folder / "pyproject.toml")["tool"]["uv"])
    except (SettingsError, KeyError, TypeError, ValueError):
        # uv passes over a pyproject.toml that it cannot read.
        return None


def _indexes(files: _Files, start: Path) -> list[_Index]:
    """Return every index that is defined, from the highest rank to the lowest."""
    indexes = []
    for variable in ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_INDEX_URL"):
        is_default = variable in ("UV_DEFAULT_INDEX", "UV_INDEX_URL")
        text = os.environ.get(variable, "").strip()
        for word in filter(None, [text] if is_default else text.split()):
            named = re.fullmatch(r"([\w.-]+)=(.+)", word)
            name, location = named.groups() if named else (None, word)
            indexes.append(_index({"name": name, "url": location, "default": is_default}, variable, start))
    for table, path in files.joined("index", dict):
        if not isinstance(table.get("url"), str):
            raise _refused("index", path)
        indexes.append(_index(table, str(path), path.parent))
    for location, path in files.joined("extra-index-url"):
        indexes.append(_index({"url": location}, str(path), path.parent))
    location, source = files.first("index-url")
    if location:
        indexes.append(_index({"url": str(location), "default": True}, source, Path(source).parent))
    return indexes


def _index(table: dict[str, Any], source: str, folder: Path) -> _Index:
    name, url = table.get("name"), table["url"]
    ignored = table.get("ignore-error-codes")
    if not isinstance(ignored, list):
        ignored = [403] if url.startswith(_KNOWN_BUCKETS) else []
    mirror = Mirror(
        _with_login_from_variables(_located(url, folder), str(name or "")),
        source,
        is_default=bool(table.get("default")),
        is_flat=table.get("format") == "flat",
        stops_at_403=403 not in ignored,
        ignored_statuses=tuple(ignored),
    )
    return _Index(mirror, name, bool(table.get("explicit")))


def _in_order_of_asking(indexes: list[_Index]) -> list[Mirror]:
    """Return the indexes that serve any package. Only the first default one counts, and of each name."""
    names = set()
    others, defaults = [], []
    for index in indexes:
        if index.name and index.name in names:
            continue
        names.add(index.name)
        if index.mirror.is_default:
            defaults.append(index)
        else:
            others.append(index)
    return [index.mirror for index in (*others, *defaults[:1]) if not index.is_explicit]


def _links(files: _Files, start: Path) -> list[Mirror]:
    links = []
    for location in filter(None, os.environ.get("UV_FIND_LINKS", "").split(",")):
        links.append((_located(location.strip(), start), "UV_FIND_LINKS"))
    for location, path in files.joined("find-links"):
        links.append((_located(location, path.parent), str(path)))
    return [Mirror(location, source, is_flat=True, is_index=False) for location, source in links]


def _located(location: str, folder: Path) -> str:
    return location if "://" in location else str(folder / location)


def _with_login_from_variables(url: str, index_name: str) -> str:
    """Return the URL with the login that uv's variables give to the index of that name."""
    stem = "UV_INDEX_" + re.sub(r"[^A-Za-z0-9]", "_", index_name).upper()
    user = os.environ.get(f"{stem}_USERNAME", "")
    password = os.environ.get(f"{stem}_PASSWORD", "")
    if not (user or password) or not url.startswith("http"):
        return url
    login = f"{quote(user, safe='') or login_of(url).partition(':')[0]}:{quote(password, safe='')}"
    return without_login(url).replace("://", f"://{login}@", 1)


def _network(files: _Files, indexes: list[_Index], start: Path) -> Network:
    is_offline, offline_source = files.first("offline")
    if os.environ.get("UV_OFFLINE"):
        is_offline, offline_source = not is_off(os.environ["UV_OFFLINE"]), "UV_OFFLINE"
    hosts = os.environ.get("UV_INSECURE_HOST", "").split()
    hosts += [host for host, _ in files.joined("allow-insecure-host")]
    client_certificate = os.environ.get("SSL_CLIENT_CERT")
    network = Network(
        offline=offline_source if is_offline else None,
        proxies=_proxies(files),
        authorities=tuple(str(start / path) for path in dict.fromkeys(authorities_from_variables())),
        client_certificate=str(start / client_certificate) if client_certificate else None,
        trusted_hosts=tuple(host.rpartition("://")[2].rstrip("/") for host in hosts),
        logins=tuple(index.mirror.location for index in indexes),
    )
    return network.with_patience_from(os.environ.get("UV_HTTP_TIMEOUT"), os.environ.get("UV_HTTP_RETRIES"))


def _proxies(files: _Files) -> Proxies | None:
    """Return the proxies of uv's files, which put the variables aside, or else those of the variables."""
    http, https = files.first("http-proxy")[0], files.first("https-proxy")[0]
    if http or https:
        return Proxies(http, https, exceptions=",".join(host for host, _ in files.joined("no-proxy")))

    def variable(name: str) -> str | None:
        # Unlike Python, uv prefers the name in capitals.
        return os.environ.get(name) or os.environ.get(name.lower())

    http = variable("HTTP_PROXY") or variable("ALL_PROXY")
    https = variable("HTTPS_PROXY") or variable("ALL_PROXY")
    if http or https:
        return Proxies(http, https, exceptions=variable("NO_PROXY") or "")
    return None


def _limits(files: _Files, start: Path) -> tuple[list[Limit], list[IndexOption]]:
    limits, options = [], []
    for kind, variable, key in _LIMITS:
        in_files, their_options = read_limits(kind, os.environ.get(variable, "").split(), start)
        limits += in_files
        options += their_options
        for entry, path in files.joined(key, (str, dict)):
            # A table applies only to one package's dependencies.
            limit = parse_limit(kind, entry, str(path)) if isinstance(entry, str) else None
            if limit is not None:
                limits.append(limit)
    return limits, options


def _diversion(files: _Files) -> str | None:
    for key in ("target", "prefix"):
        value, source = files.first(key)
        if value:
            return f"`{key}` in {source}"
    return None


def _refused(key: str, path: Path) -> SettingsError:
    return SettingsError(
        f"{path} has a value for `{key}` that uv would refuse", "run `uv pip list` to see why"
    )
