"""Reading pip.conf and the PIP_ variables as pip does."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from felloe.errors import SettingsError
from felloe.repository.installers import settings as installer_settings
from felloe.repository.installers.settings import (
    IndexOption,
    InstallerSettings,
    Mirror,
    authorities_from_variables,
    read_limits,
)
from felloe.repository.network import Network, Proxies
from felloe.text import is_off, read_text

# From the lowest rank to the highest. Variables outrank both.
_SECTIONS = ("global", "install")
_ALIASES = {"default-timeout": "timeout", "pypi-url": "index-url"}
_NETWORK_KEYS = ("proxy", "no-proxy-env", "cert", "client-cert", "trusted-host")


@dataclass(frozen=True, slots=True)
class _Setting:
    text: str = ""
    # The variable or the file that sets it.
    source: str = ""

    @property
    def is_on(self) -> bool:
        return not is_off(self.text) and self.text.lower() != "f"


class _Settings(dict[str, _Setting]):
    def __missing__(self, key: str) -> _Setting:
        return _Setting()


def read_pip_settings(prefix: Path | None, start: Path) -> InstallerSettings:
    """Return pip's settings for the environment at `prefix`, when it is run in the folder `start`."""
    settings = _ranked_settings(prefix)
    limits, options = read_limits("constraint", settings["constraint"].text.split(), start)
    for option in options:
        _apply(option, settings)
    no_index = settings["no-index"]
    mirrors = _mirrors(settings, start)
    return InstallerSettings(
        installer="pip",
        network=_network(settings, mirrors, start),
        mirrors=tuple(mirror for mirror in mirrors if mirror.is_flat or not no_index.is_on),
        no_index=no_index.source if no_index.is_on else None,
        limits=tuple(limits),
        forbids_builds=":all:" in settings["only-binary"].text,
        source_builds=tuple(settings["no-binary"].text.replace(",", " ").split()),
        diversion=_diversion(settings),
        has_network_settings=any(key in settings for key in _NETWORK_KEYS),
    )


def _ranked_settings(prefix: Path | None) -> _Settings:
    """Merge the files section by section, and only then rank the sections."""
    sections: dict[str, dict[str, _Setting]] = {name: {} for name in _SECTIONS}
    for path in _files(prefix):
        for section, key, text in _read_file(path):
            sections[section][_normalise(key)] = _Setting(text.strip(), str(path))
    variables = {}
    for name, text in os.environ.items():
        if name.startswith("PIP_"):
            variables[_normalise(name.removeprefix("PIP_"))] = _Setting(text.strip(), name)
    settings = _Settings()
    for layer in (*sections.values(), variables):
        # An empty value hides the same section's value in an earlier file, and nothing else.
        settings.update((key, setting) for key, setting in layer.items() if setting.text)
    return settings


def _apply(option: IndexOption, settings: _Settings) -> None:
    """Change the settings as a line of a constraints file does."""
    text = option.location
    if option.name == "no-index":
        text = "1"
    elif option.name == "index-url":
        settings.pop("extra-index-url", None)
    else:
        beside_file = option.source.parent / text
        if option.name == "find-links" and os.path.exists(beside_file):
            text = beside_file.as_uri()
        text = f"{settings[option.name].text} {text}"
    settings[option.name] = _Setting(text, str(option.source))


def _normalise(key: str) -> str:
    key = key.lower().replace("_", "-").removeprefix("--")
    return _ALIASES.get(key, key)


def _files(prefix: Path | None) -> list[Path]:
    """Return the files that pip reads, from the lowest rank to the highest."""
    import platformdirs

    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    name, legacy_folder = ("pip.ini", "~/pip") if os.name == "nt" else ("pip.conf", "~/.pip")
    folders = installer_settings.config_folders("pip")
    if not (named and os.path.exists(named)):
        user_folder = platformdirs.user_config_dir("pip", appauthor=False, roaming=True)
        if sys.platform == "darwin" and not os.path.isdir(user_folder):
            user_folder = "~/.config/pip"
        folders += [Path(os.path.expanduser(folder)) for folder in (legacy_folder, user_folder)]
    if prefix is not None:
        folders.append(prefix)
    files = [folder / name for folder in folders]
    if named:
        files.append(Path(named))
    return [path for path in files if os.path.isfile(path) and os.access(path, os.R_OK)]


def _read_file(path: Path) -> list[tuple[str, str, str]]:
    """Return the section, key and value of each setting that `pip install` takes from a file."""
    import configparser

    parser = configparser.RawConfigParser()
    try:
        parser.read_string(read_text(path))
    except configparser.Error as error:
        # The parser's own message quotes the line, which may hold a password.
        raise SettingsError(
            f"{path} is not a configuration file that pip can read ({type(error).__name__})",
            "give each setting once, under a heading such as [global]",
        ) from None
    settings = []
    for section in filter(parser.has_section, _SECTIONS):
        settings += [(section, key, text) for key, text in parser.items(section)]
    return settings


def _mirrors(settings: _Settings, start: Path) -> list[Mirror]:
    mirrors = []
    for key in ("index-url", "extra-index-url", "find-links"):
        setting = settings[key]
        # Only the lists are split at spaces.
        locations = [setting.text] if key == "index-url" else setting.text.split()
        for location in filter(None, locations):
            folder = start / os.path.expanduser(location)
            if os.path.exists(folder):
                location = str(folder)
            elif "://" not in location:
                # pip passes over a folder that is not there.
                continue
            is_links = key == "find-links"
            mirrors.append(
                Mirror(location, setting.source, key == "index-url", is_flat=is_links, is_index=not is_links)
            )
    return mirrors


def _network(settings: _Settings, mirrors: list[Mirror], start: Path) -> Network:
    def located(path: str) -> str:
        return str(start / os.path.expanduser(path))

    proxy = settings["proxy"].text or None
    proxies = None
    if proxy or settings["no-proxy-env"].is_on:
        proxies = Proxies(http=proxy, https=proxy)
    authorities = filter(None, [settings["cert"].text, *authorities_from_variables()])
    client_certificate = settings["client-cert"].text
    network = Network(
        proxies=proxies,
        authorities=tuple(dict.fromkeys(map(located, authorities))),
        client_certificate=located(client_certificate) if client_certificate else None,
        trusted_hosts=tuple(settings["trusted-host"].text.split()),
        logins=tuple(mirror.location for mirror in mirrors),
    )
    return network.with_patience_from(settings["timeout"].text, settings["retries"].text)


def _diversion(settings: _Settings) -> str | None:
    for key in ("target", "prefix", "root"):
        if key in settings:
            return f"`{key}` in {settings[key].source}"
    if settings["dry-run"].is_on:
        return f"`dry-run` in {settings['dry-run'].source}"
    return None
