"""The home and settings folders, from which a run never brings a file into a wheel."""

import os
import pwd
from collections.abc import Iterable

from felloe.bundle.source_files import real_path
from felloe.environment import Owners
from felloe.platforms.built_in_paths import is_shared_folder

_SETTINGS = ("/etc/", "/usr/local/etc/", "/var/", "/run/")
_HOME_SETTINGS = (".config", ".cache", ".local/share", ".local/state", ".ssh", ".gnupg")


class PersonalFolders:
    """Tells the user's and the administrator's files from those of an SDK that lies among them."""

    def __init__(self, owners: Owners) -> None:
        self._owners = owners
        folders = [os.environ.get("HOME", "/")]
        folders += [account.pw_dir for account in pwd.getpwall() if account.pw_uid == os.getuid()]
        self._homes = [home for home in dict.fromkeys(map(real_path, folders)) if home not in ("/", "/tmp")]

    def is_setting(self, location: str) -> bool:
        """Whether a file lies in a settings folder, or in a hidden one of the home folder."""
        return _is_system_setting(location) or location.startswith(tuple(f"{home}/." for home in self._homes))

    def may_take(self, location: str, prefixes: Iterable[str]) -> bool:
        """Whether a file lies outside these folders, or is a package's all the same.

        `prefixes` are those of the bundled libraries.
        """
        if _is_system_setting(location):
            return self._is_in_own_prefix(location, prefixes)
        for home in self._homes:
            if not location.startswith(f"{home}/"):
                continue
            if self._owners.package_of(location):
                return True
            if location.startswith(tuple(f"{home}/{folder}/" for folder in _HOME_SETTINGS)):
                return False
            return self._is_in_own_prefix(location, prefixes)
        return True

    def _is_in_own_prefix(self, location: str, prefixes: Iterable[str]) -> bool:
        """Whether a file lies in plain sight in a prefix that holds nothing of anyone else's."""
        for prefix in prefixes:
            holds_a_home = any(f"{home}/".startswith(f"{prefix}/") for home in self._homes)
            if location.startswith(f"{prefix}/") and not holds_a_home and not is_shared_folder(prefix):
                return "/." not in location.removeprefix(prefix)
        return False


def _is_system_setting(location: str) -> bool:
    return location.startswith(_SETTINGS) and not location.startswith("/var/tmp/")
