"""Reading the mirrors and network settings that the user has given to pip and uv."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from felloe.errors import SettingsError
from felloe.repository.network import Network
from felloe.repository.urls import login_of, without_login
from felloe.settings import read_toml

# These say how to reach a server or where to cache. Any other setting could say what to install.
_PIP_NETWORK_KEYS = ("keyring-provider", "cache-dir", "no-cache-dir", "root-user-action")
_UV_NETWORK_KEYS = ("keyring-provider", "cache-dir", "no-cache", "link-mode", "native-tls", "system-certs")
_UV_VARIABLES = {
    "UV_INDEX_URL": "index-url",
    "UV_DEFAULT_INDEX": "index-url",
    "UV_EXTRA_INDEX_URL": "extra-index-url",
    "UV_INDEX": "extra-index-url",
    "UV_FIND_LINKS": "find-links",
    "UV_INSECURE_HOST": "trusted-host",
}
_AUTHORITY_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")
_FALSE_WORDS = ("", "0", "false", "no", "off", "n", "f")


@dataclass(frozen=True, slots=True)
class Mirror:
    """Names an index or a page of links from an installer's settings."""

    # It may hold a password.
    location: str = field(repr=False)
    # The variable or the file that names it.
    source: str
    # It replaces the installer's default index, where others only add to that.
    is_default: bool = False
    is_flat: bool = False


@dataclass(frozen=True, kw_only=True)
class InstallerSettings:
    """Holds what felloe takes from the settings of pip and uv."""

    network: Network
    mirrors: tuple[Mirror, ...] = ()
    # The user has switched the default index off.
    no_index: bool = False
    # Settings from files that felloe has no use for, and passes on to the tool.
    for_pip: Mapping[str, str] = field(default_factory=dict)
    for_uv: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class _Setting:
    # As pip names it.
    key: str
    values: Sequence[str]
    source: str


def read_installer_settings(
    *,
    timeout: float = 30,
    retries: int = 3,
    prefix: Path | None = None,
    project: Path | None = None,
    prefers_uv: bool = False,
) -> InstallerSettings:
    """Read pip.conf, uv.toml and their variables.

    `prefix` is the environment, which may have a pip.conf. uv's files are looked for from `project` upwards.
    Variables outrank files, and pip's settings outrank uv's unless `prefers_uv`.
    """
    pip_files = [setting for path in _pip_files(prefix) for setting in _read_pip_file(path)]
    uv_tables = list(_uv_tables(project or Path.cwd()))
    uv_files = [setting for path, table in uv_tables for setting in _read_uv_table(path, table)]
    if prefers_uv:
        ranked = [*pip_files, *_pip_variables(), *uv_files, *_uv_variables()]
    else:
        ranked = [*uv_files, *pip_files, *_uv_variables(), *_pip_variables()]
    # Each list is in rising order of rank.
    settings = {setting.key: setting for setting in ranked if setting.values}

    def values(key: str) -> Sequence[str]:
        return settings[key].values if key in settings else ()

    def value(key: str) -> str | None:
        return next(iter(values(key)), None)

    authorities = [*values("cert"), *filter(None, map(os.environ.get, _AUTHORITY_VARIABLES))]
    client_certificate = value("client-cert") or os.environ.get("SSL_CLIENT_CERT")
    network = Network(
        timeout=timeout,
        retries=retries,
        proxy=value("proxy"),
        authorities=tuple(dict.fromkeys(map(_absolute, authorities))),
        client_certificate=_absolute(client_certificate) if client_certificate else None,
        trusted_hosts=tuple(host.rpartition("://")[2].rstrip("/") for host in values("trusted-host")),
    )
    no_index = (value("no-index") or "").lower() not in _FALSE_WORDS
    keys = ["find-links"] if no_index else ["index-url", "extra-index-url", "find-links"]
    mirrors = [
        Mirror(location, settings[key].source, is_default=key == "index-url", is_flat=key == "find-links")
        for key in keys
        for location in values(key)
    ]
    return InstallerSettings(
        network=network,
        mirrors=tuple(mirrors),
        no_index=no_index,
        for_pip={
            each.key: each.values[0] for each in pip_files if each.key in _PIP_NETWORK_KEYS and each.values
        },
        for_uv={key: table[key] for _, table in uv_tables for key in _UV_NETWORK_KEYS if key in table},
    )


def _absolute(path: str) -> str:
    """Return the path so that it holds in the folder where installers run too."""
    return os.path.abspath(os.path.expanduser(path))


def _pip_setting(key: str, text: str, source: str) -> _Setting:
    key = key.lower().replace("_", "-").removeprefix("--")
    is_list = key in ("extra-index-url", "find-links", "trusted-host")
    values = text.split() if is_list else [text.strip()]
    return _Setting(key, [value for value in values if value], source)


def _pip_variables() -> Iterator[_Setting]:
    for name, text in os.environ.items():
        if name.startswith("PIP_"):
            yield _pip_setting(name.removeprefix("PIP_"), text, name)


def _pip_files(prefix: Path | None) -> list[Path]:
    """Return the files that pip reads, in rising order of rank."""
    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    name = "pip.ini" if os.name == "nt" else "pip.conf"
    files = _system_files("pip", name)
    if not (named and os.path.exists(named)):
        legacy_folder = "pip" if os.name == "nt" else ".pip"
        files.append(Path(os.path.expanduser("~"), legacy_folder, name))
        files += _user_files("pip", name)
    if prefix is not None:
        files.append(prefix / name)
    if named:
        files.append(Path(named))
    return [path for path in files if os.path.isfile(path)]


def _system_files(tool: str, name: str) -> list[Path]:
    import platformdirs

    folders = platformdirs.site_config_dir(tool, appauthor=False, multipath=True).split(os.pathsep)
    if os.name != "nt":
        folders.append("/etc" if tool == "pip" else f"/etc/{tool}")
    return [Path(folder, name) for folder in folders]


def _user_files(tool: str, name: str) -> list[Path]:
    import platformdirs

    folders = [platformdirs.user_config_dir(tool, appauthor=False, roaming=True)]
    if sys.platform == "darwin":
        folders.insert(0, os.path.expanduser(f"~/.config/{tool}"))
    return [Path(folder, name) for folder in folders]


def _read_pip_file(path: Path) -> Iterator[_Setting]:
    import configparser

    parser = configparser.RawConfigParser()
    try:
        parser.read(path, encoding="utf-8-sig")
    except (configparser.Error, UnicodeDecodeError) as error:
        # The parser's own message quotes the line, which may hold a password.
        raise SettingsError(
            f"{path} is not a configuration file that pip can read ({type(error).__name__})",
            "save it as UTF-8, with each setting once, under a heading such as [global]",
        ) from None
    for section in ("global", "install"):
        if parser.has_section(section):
            for key, text in parser.items(section):
                yield _pip_setting(key, text, str(path))


def _uv_variables() -> Iterator[_Setting]:
    for variable, key in _UV_VARIABLES.items():
        text = os.environ.get(variable, "")
        words = text.split(",") if key == "find-links" else text.split()
        locations = []
        for word in filter(None, words):
            # An index may be written NAME=URL.
            name, equals, url = word.partition("=")
            is_named = bool(equals) and "/" not in name
            locations.append(_with_uv_login(url, name) if is_named else word)
        yield _Setting(key, locations, variable)


def _uv_tables(start: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield the tables of settings that uv reads, in rising order of rank."""
    named = os.environ.get("UV_CONFIG_FILE")
    if named:
        yield Path(named), read_toml(Path(named))
        return
    if os.environ.get("UV_NO_CONFIG", "").lower() not in _FALSE_WORDS:
        return
    for path in (*_system_files("uv", "uv.toml"), *_user_files("uv", "uv.toml")):
        if os.path.isfile(path):
            yield path, read_toml(path)
    for folder in (start.absolute(), *start.absolute().parents):
        if os.path.isfile(folder / "uv.toml"):
            yield folder / "uv.toml", read_toml(folder / "uv.toml")
            return
        table = _tool_uv(folder / "pyproject.toml")
        if table is not None:
            yield folder / "pyproject.toml", table
            return


def _tool_uv(pyproject: Path) -> dict[str, Any] | None:
    if not os.path.isfile(pyproject):
        return None
    try:
        return dict(read_toml(pyproject)["tool"]["uv"])
    except (SettingsError, KeyError, TypeError, ValueError):
        # uv passes over a pyproject.toml that it cannot read.
        return None


def _read_uv_table(path: Path, table: dict[str, Any]) -> list[_Setting]:
    def located(location: str) -> str:
        return location if "://" in location else str(path.parent / location)

    found: dict[str, list[str]] = {"index-url": [], "extra-index-url": [], "find-links": []}
    try:
        merged = table | table.get("pip", {})
        for index in merged.get("index", []):
            # An explicit index serves only the packages that name it.
            if index.get("explicit"):
                continue
            key = "index-url" if index.get("default") else "extra-index-url"
            if index.get("format") == "flat":
                key = "find-links"
            found[key].append(_with_uv_login(located(index["url"]), index.get("name", "")))
        if "index-url" in merged and not found["index-url"]:
            found["index-url"] = [located(merged["index-url"])]
        for key in ("extra-index-url", "find-links"):
            found[key] += [located(location) for location in _strings(merged.get(key, []))]
        found["trusted-host"] = _strings(merged.get("allow-insecure-host", []))
        found["no-index"] = ["true"] if merged.get("no-index") else []
    except (KeyError, TypeError, AttributeError):
        raise SettingsError(
            f"{path} has a setting for an index that uv would refuse", "run `uv pip list` to see which"
        ) from None
    return [_Setting(key, values, str(path)) for key, values in found.items()]


def _strings(value: object) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise TypeError("a list of strings is expected")
    return value


def _with_uv_login(url: str, index_name: str) -> str:
    """Return the URL with the login that uv's variables give to the index of that name."""
    stem = "UV_INDEX_" + "".join(letter if letter.isalnum() else "_" for letter in index_name.upper())
    user = os.environ.get(f"{stem}_USERNAME", "")
    password = os.environ.get(f"{stem}_PASSWORD", "")
    if not (user or password) or not url.startswith("http"):
        return url
    login = f"{quote(user, safe='') or login_of(url).partition(':')[0]}:{quote(password, safe='')}"
    return without_login(url).replace("://", f"://{login}@", 1)
