"""The `build_directory` of torch's `load`: naming results in it, and leaving the user's own files alone.

`.felloe-jit.json` in that folder lists what felloe put there: `{"version": 1, "files": {name: marks}}`.
A mark is the digest or the stamp of a content that felloe gave to that name.
"""

import itertools
import json
import os
import re
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from felloe.errors import Error
from felloe.jit import dynamic_loader
from felloe.jit.cache import Store
from felloe.jit.inputs import digest_of, observe
from felloe.jit.request import JitRequest, absolute

# Windows must get as far as the refusal.
if sys.platform != "win32":
    import fcntl

LIST_NAME = ".felloe-jit.json"
_VERSION = 1
_HINT = "name another folder, or leave build_directory out"

# The paths that this process has returned to callers, and the file in the cache that each stands for.
_returned: dict[str, str] = {}
# The programs last returned, kept open and locked so that no other process puts its own in their place.
_programs_in_use: deque[BinaryIO] = deque()
_MOST_PROGRAMS_IN_USE = 32

_FOLDER_OPTIONS = ("-I", "-L", "-B", "-isystem", "-iquote", "-idirafter", "-rpath-link", "--include-path")
_FILE_OPTIONS = ("-include", "-imacros", "-T", "@")
# The word after one of these is no input, even if a file has that name.
_OTHER_OPTIONS = ("-D", "-U", "-l", "-x", "-u", "-z", "-e", "-o", "-soname", "-h", "-rpath", "-MF", "-MT")
# Compiled only when a flag calls for it, since every hit comes this way.
_ORIGIN = r"\$(?:ORIGIN\b|\{ORIGIN\})"


class BuildDirectory:
    """The folder that one call names, for the extension `name`."""

    def __init__(self, folder: str, name: str) -> None:
        # As the caller spelled it, which is how torch spells its result.
        self._folder = folder
        self._name = name
        self.path = absolute(folder)

    def create(self) -> None:
        """Make the folder if it is not there."""
        if not os.path.isdir(self.path):
            with self._taking_turns():
                pass

    def spell_out(self, flags: Sequence[str]) -> list[str]:
        """Return the flags with each relative path that exists here, and each $ORIGIN, spelled out.

        torch's compiler runs in this folder. Any other relative path is left to mean what it does in
        the working folder.
        """
        result = []
        previous = ""
        for flag in flags:
            is_list = flag.startswith("-Wl,")
            words = flag.split(",")[1:] if is_list else [flag]
            placed = []
            for word in words:
                placed.append(_with_origin(_placed(word, previous, self.path), self.path))
                if word != "-Xlinker":
                    previous = word
            if placed == words:
                result.append(flag)
            elif is_list:
                # The folder's name may hold a comma.
                for word in placed:
                    result += ["-Xlinker", word]
            else:
                result += placed
        return result

    def leave_source(self, name: str, text: str) -> str:
        """Write a generated source for people to read, and return its path.

        It gets another name if the user has a file of this one.
        """
        content = text.encode("utf-8", "surrogateescape")
        digest = digest_of(content)
        with self._taking_turns():
            for candidate in _versions(*os.path.splitext(name)):
                path = f"{self.path}/{candidate}"
                if observe(path)[1] == digest:
                    break
                if not os.path.lexists(path) or self._is_listed(candidate):
                    from felloe.text import write_if_changed

                    self._add_to_list(candidate, digest)
                    write_if_changed(Path(path), content)
                    break
        return path

    def require_replaceable(self, name: str, request: JitRequest) -> None:
        """Raise an error if the file `name` is there and is not an earlier result."""
        if not self._is_replaceable(name, request):
            path = os.path.join(self._folder, name)
            raise Error(
                f"{path} exists and felloe did not write it, so it is not replaced",
                "remove that file if you do not need it, or name another build_directory",
            )

    def link_module(self, name: str, built: str, request: JitRequest) -> None:
        """Give a module's file its name. It can be imported under no other."""
        with self._taking_turns():
            self.require_replaceable(f"{name}.so", request)
            self._link(f"{name}.so", built)

    def link_library(self, name: str, built: str, request: JitRequest) -> str:
        """Give a loaded library a name that leads to it, and to no earlier build, and return that path."""
        handle = dynamic_loader.handle_of(built)
        with self._taking_turns():
            for candidate in self._free_names(name, ".so", built, request):
                target = os.path.join(self._folder, candidate)
                spellings = target, f"{self.path}/{candidate}"
                if all(dynamic_loader.handle_of(spelling) in (None, handle) for spelling in spellings):
                    break
            self._link(candidate, built)
            # From now on the loader knows these names, whatever another process may put there.
            if any(dynamic_loader.handle_of(spelling) != handle for spelling in spellings):
                return built
            _returned[f"{self.path}/{candidate}"] = built
        return target

    def link_program(self, name: str, built: str, request: JitRequest) -> str:
        """Give a program a name that no running process has for another build, and return that path."""
        with self._taking_turns():
            for candidate in self._free_names(name, "", built, request):
                path = f"{self.path}/{candidate}"
                if _is_same_file(path, built) or not _is_in_use(path):
                    break
            self._link(candidate, built)
            _keep_in_use(path)
            _returned[path] = built
        return os.path.join(self._folder, candidate)

    def _free_names(self, stem: str, suffix: str, built: str, request: JitRequest) -> Iterator[str]:
        for name in _versions(stem, suffix):
            if _returned.get(f"{self.path}/{name}", built) == built and self._is_replaceable(name, request):
                yield name

    def _is_replaceable(self, name: str, request: JitRequest) -> bool:
        path = f"{self.path}/{name}"
        if not os.path.lexists(path) or self._is_listed(name):
            return True
        if os.path.islink(path):
            return re.search(r"/jit-v\d+/files/[^/]+$", os.readlink(path)) is not None
        # A folder may have been copied without its list, or filled before there was one.
        store, digest = Store(), observe(path)[1]
        if digest and any(record.state[1] == digest for record in store.records(store.loads_of(request))):
            return True
        return self._was_linked_by_torch(name)

    def _was_linked_by_torch(self, name: str) -> bool:
        """Return whether `name` is what this same call made before its import was changed to felloe."""
        try:
            rules = Path(self.path, "build.ninja").read_text(errors="replace")
            log = Path(self.path, ".ninja_log").read_text(errors="replace")
            written = os.stat(f"{self.path}/{name}").st_mtime_ns
            logged = os.stat(f"{self.path}/.ninja_log").st_mtime_ns
        except OSError:
            return False
        is_torchs = f"-DTORCH_EXTENSION_NAME={self._name}" in rules
        return is_torchs and f"\t{name}\t" in log and written <= logged

    def _link(self, name: str, built: str) -> None:
        """Make `name` the very file `built`. Loading a copy would register its ops again."""
        target = f"{self.path}/{name}"
        # A build that was pruned after this process loaded it has no file to link.
        if _is_same_file(target, built) or not os.path.exists(built):
            return
        self._add_to_list(name, observe(built)[1], _stamp(built))
        partial = f"{self.path}/.{name}.{os.urandom(4).hex()}"
        try:
            os.link(built, partial)
        except OSError:  # Another file system, or a cache of someone else's.
            os.symlink(built, partial)
        try:
            os.replace(partial, target)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(partial)

    def _is_listed(self, name: str) -> bool:
        path = f"{self.path}/{name}"
        marks = [mark for mark in self._read_list().get(name, ()) if mark]
        # The stamp spares a hit the reading of the whole library.
        return _stamp(path) in marks or observe(path)[1] in marks

    def _read_list(self) -> dict[str, list[str | None]]:
        path = Path(self.path, LIST_NAME)
        try:
            content = json.loads(path.read_bytes())
            if content["version"] == _VERSION:
                return {name: list(marks) for name, marks in content["files"].items()}
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            pass
        raise Error(f"{path} is not a list of files that this felloe can read", f"remove it, or {_HINT}")

    def _add_to_list(self, name: str, *marks: str | None) -> None:
        from felloe.text import write_if_changed

        files = self._read_list()
        # The list is written first, so the present content must stay in it in case we are killed.
        files[name] = [*marks, observe(f"{self.path}/{name}")[1]]
        write_if_changed(Path(self.path, LIST_NAME), json.dumps({"version": _VERSION, "files": files}))

    @contextmanager
    def _taking_turns(self) -> Iterator[None]:
        try:
            os.makedirs(self.path, exist_ok=True)
            descriptor = os.open(self.path, os.O_RDONLY)
            try:
                with suppress(OSError):  # This file system has no locks.
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
                yield
            finally:
                # A child forked meanwhile shares the descriptor, so closing alone would not release it.
                with suppress(OSError):
                    fcntl.flock(descriptor, fcntl.LOCK_UN)
                os.close(descriptor)
        except OSError as error:
            raise Error(
                f"cannot write to build_directory, {self._folder}: {error.strerror}", _HINT
            ) from error


def _versions(stem: str, suffix: str) -> Iterator[str]:
    """Yield the names that torch gives to one build after another."""
    yield stem + suffix
    for version in itertools.count(1):
        yield f"{stem}_v{version}{suffix}"


def _stamp(path: str) -> str | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"


def _is_same_file(one: str, other: str) -> bool:
    return os.path.exists(one) and os.path.exists(other) and os.path.samefile(one, other)


def _is_in_use(program: str) -> bool:
    try:
        with open(program, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _keep_in_use(program: str) -> None:
    file = open(program, "rb")  # noqa: SIM115
    with suppress(OSError):
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    _programs_in_use.append(file)
    if len(_programs_in_use) > _MOST_PROGRAMS_IN_USE:
        _programs_in_use.popleft().close()


def _placed(word: str, previous: str, folder: str) -> str:
    if previous in _OTHER_OPTIONS:
        return word
    option, path = _split_option(word)
    if not path or os.path.isabs(path):
        return word
    candidate = os.path.join(folder, path)
    takes_folder = (option or previous).rstrip("=") in (*_FOLDER_OPTIONS, "--library-path", "--sysroot")
    if os.path.isfile(candidate) or (takes_folder and os.path.isdir(candidate)):
        return option + candidate
    return word


def _split_option(word: str) -> tuple[str, str]:
    """Return the option that a word begins with, and the rest if that could be a path."""
    name, equals, value = word.partition("=")
    if equals and name.startswith("-") and "/" not in name:
        is_input = not name.startswith(("-D", "-rpath", "--rpath", "-soname"))
        return name + equals, value if is_input else ""
    for option in (*_FOLDER_OPTIONS, *_FILE_OPTIONS):
        if word.startswith(option):
            return option, word.removeprefix(option)
    if word.startswith("-"):
        return word, ""
    return "", word


def _with_origin(word: str, folder: str) -> str:
    """Put the build folder before $ORIGIN in a search path, since the library is loaded from the cache."""
    if "ORIGIN" not in word:
        return word
    option, search_path = _split_rpath(word)
    entries = []
    for entry in search_path.split(":"):
        if re.search(_ORIGIN, entry):
            entries.append(re.sub(_ORIGIN, lambda _: folder, entry))
        entries.append(entry)
    return option + ":".join(entries)


def _split_rpath(word: str) -> tuple[str, str]:
    option = re.match(r"--?rpath=|-R|", word)
    assert option is not None
    return option[0], word[option.end() :]
