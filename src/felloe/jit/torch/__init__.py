"""What is particular to torch extensions, beginning with a request in the manner of torch's `load`."""

import os
from collections.abc import Mapping
from typing import Any

from felloe.jit.errors import missing_file
from felloe.jit.inputs import key_of, observe
from felloe.jit.request import JitRequest

_TIMEOUT = 3600


class ExtensionRequest(JitRequest):
    """A torch extension, which is known by its name and its files' content rather than by their paths.

    `texts` holds those of `sources` that are given as text. `with_gpu` asks for the SDK although no source
    needs its compiler, and `is_program` for an executable.
    """

    def __init__(
        self,
        sources: list[str],
        options: Mapping[str, Any],
        *,
        texts: Mapping[str, str],
        with_gpu: bool,
        is_program: bool,
    ) -> None:
        self.texts = texts
        self.with_gpu = with_gpu
        self.is_program = is_program
        # The order of the objects is the order of their static constructors, and the main source is last.
        super().__init__(sources[-1], _TIMEOUT, None, {**options, "sources": sources[:-1], "torch": True})
        for path in self.lists["sources"]:
            if path not in texts and not os.path.isfile(path):
                raise missing_file(path, "sources")
        paths = [*self.lists["sources"], self.source]
        folders = [*map(os.path.dirname, paths), *self.lists["include_dirs"]]
        self.movable_folders = _outermost(folders)
        self.subject = f"the extension {self.name}"
        self.settings |= {
            "sources": [self._relative(path) for path in paths],
            "include_dirs": [self._relative(path) for path in self.lists["include_dirs"]],
            "with_cuda": with_gpu,
            "is_standalone": is_program,
        }
        self._contents: list[str | None] = []
        for path in paths:
            self._contents.append(texts[path] if path in texts else observe(path)[1])

    @property
    def key(self) -> str:
        """The name that the records of calls with these arguments and sources begin with."""
        # A tuner makes thousands of variants under one name, and a load must not read all their records.
        return key_of(self.settings, self._contents)

    def require_source(self) -> None:
        """Raise an error if the main source is neither text nor a file."""
        if self.source not in self.texts:
            super().require_source()

    def _relative(self, path: str) -> str:
        for number, folder in enumerate(self.movable_folders, 1):
            if f"{path}/".startswith(f"{folder}/"):
                return f"<folder {number}>{path.removeprefix(folder)}"
        return path


def _outermost(folders: list[str]) -> list[str]:
    distinct = [folder for folder in dict.fromkeys(folders) if folder != "/"]
    prefixes = tuple(f"{folder}/" for folder in distinct)
    return [folder for folder in distinct if not folder.startswith(prefixes)]
