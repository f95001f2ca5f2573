"""The source that `felloe build` is given: a folder, an sdist, a requirement or a git URL."""

import hashlib
import os
import re
import shutil
import subprocess
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from felloe.build.fetching import Fetcher
from felloe.errors import Error, FormatError, SettingsError
from felloe.install.projects.project import find_uv
from felloe.install.sources import PackageSources
from felloe.repository import IndexFile, RemoteIndex, index_address, local_path, redact_text, redact_url
from felloe.repository.fetch import Fetcher as UrlFetcher
from felloe.repository.network import Reply
from felloe.requirements import Dependency, parse_dependency

_BUILD_FILES = ("pyproject.toml", "setup.py")
_ARCHIVES = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar", ".zip")
_GIT_URL = re.compile(r"git\+|git://|ssh://|[\w.-]+@[\w.-]+:|.*\.git/?(?:[@#]|$)")
# What marks a folder as an environment, a cache or a build's output.
_NOT_SOURCE = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", "CMakeCache.txt")
_LEFT_BY_BUILDS = re.compile(r"(?:.*/)?(?:__pycache__|\.git|build/(?:lib|temp|bdist)(?:\.[^/]+)?)")
_SCRIPTS = (".py", ".toml", ".cfg", ".cmake", "CMakeLists.txt", "meson.build", "Makefile")
_KERNELS = (".cu", ".hip")


@dataclass(frozen=True, kw_only=True)
class Source:
    """The files of a project. Nothing is ever written where they lie."""

    # For the names of logs, such as "torchsort".
    name: str
    top: Path
    # The project's folder below `top`, which differs from it in a repository of several projects.
    inner: Path
    # Below `top`.
    files: tuple[str, ...]

    @cached_property
    def fingerprint(self) -> str:
        """A digest of all the files, and of the commit from which a backend may take the version."""
        hasher = hashlib.sha256(os.fsencode(self.inner))
        if (self.top / ".git").exists():
            hasher.update(_git_output(["describe", "--tags", "--always", "--long"], self.top) or b"")
        for name in self.files:
            hasher.update(os.fsencode(name) + b"\0")
            for path in _files_at(self.top / name):
                with path.open("rb") as file:
                    hasher.update(hashlib.file_digest(file, "sha256").digest())
        return hasher.hexdigest()

    @cached_property
    def script_words(self) -> frozenset[str]:
        """The words of its build scripts, among which are the variables and the modules that those read."""
        words: set[str] = set()
        for name in self.files:
            path = self.top / name
            is_near = len(Path(name).parts) <= len(self.inner.parts) + 2
            is_script = name.endswith(_SCRIPTS) and (is_near or not name.endswith(".py"))
            if is_script and path.is_file():
                words.update(re.findall(r"\w+", path.read_text("utf-8", "replace")))
        return frozenset(words)

    def has_file(self, *endings: str) -> bool:
        """Return whether the name of some file ends in one of these ways."""
        return any(name.endswith(endings) for name in self.files)

    @property
    def has_kernels(self) -> bool:
        """Whether it has sources for a GPU."""
        return self.has_file(*_KERNELS)

    def copy_to(self, folder: Path) -> Path:
        """Copy the files, with their dates, and return the project's folder in the copy."""
        for name in self.files:
            original, copy = self.top / name, folder / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            if original.is_symlink() and original.resolve().is_relative_to(self.top.resolve()):
                target = original.resolve().relative_to(self.top.resolve())
                copy.symlink_to(os.path.relpath(folder / target, copy.parent))
            elif original.is_dir():
                shutil.copytree(original, copy, ignore_dangling_symlinks=True)
            elif original.exists():
                shutil.copy2(original, copy)
                copy.chmod(copy.stat().st_mode | 0o200)
        if (self.top / ".git").is_dir():
            shutil.copytree(self.top / ".git", folder / ".git", symlinks=True, copy_function=_copy_git_file)
        elif (self.top / ".git").is_file():
            # A linked work tree, or a submodule.
            home = _git_output(["rev-parse", "--absolute-git-dir"], self.top) or b""
            (folder / ".git").write_bytes(b"gitdir: " + home)
        return folder / self.inner


def open_source(text: str, scratch: Path, fetcher: Fetcher, output: Path) -> Source:
    """Return the source that `text` names. What must be fetched or unpacked goes into `scratch`."""
    path = Path(text).expanduser()
    if path.is_dir() and not _is_bare_repository(path):
        return _from_folder(path.resolve(), output.resolve())
    if path.is_file() and path.name in _BUILD_FILES:
        return _from_folder(path.resolve().parent, output.resolve())
    if path.is_file():
        return _from_archive(path, scratch)
    address = re.sub(r"^[\w.\[\],-]+\s*@\s*(?=[a-z+]+://)", "", text.strip())
    if _GIT_URL.match(address) or path.is_dir():
        return _from_git(address, scratch, fetcher)
    if address.startswith("file:"):
        return open_source(str(local_path(address)), scratch, fetcher, output)
    if "://" in address:
        if not urlsplit(redact_url(address)).path.endswith((*_ARCHIVES, ".whl")):
            return _from_git(address, scratch, fetcher)
        return _from_archive(_download_url(address, scratch, fetcher), scratch)
    check_is_there(text)
    try:
        dependency = parse_dependency(text)
    except ValueError:
        raise SettingsError(
            f"{text!r} is neither a path nor a requirement",
            "give a folder, an sdist, a git URL or a requirement such as torchsort==0.1.10",
        ) from None
    return _from_archive(_download_sdist(dependency, scratch, fetcher), scratch)


def check_is_there(text: str) -> None:
    """Refuse a source that is meant as a path, and that does not exist."""
    is_address = "://" in text or _GIT_URL.match(text)
    is_path = "/" in text or text.endswith((*_ARCHIVES, ".whl"))
    if is_path and not is_address and not Path(text).expanduser().exists():
        raise SettingsError(f"there is no source at {text}", "check the path")


def _checked(source: Source, origin: object) -> Source:
    if not any((source.inner / name).as_posix() in source.files for name in _BUILD_FILES):
        raise SettingsError(
            f"{origin} has neither a pyproject.toml nor a setup.py",
            "name the project's own folder; in a git URL, add #subdirectory=PATH",
        )
    return source


def _from_folder(folder: Path, output: Path) -> Source:
    """Return a folder's files, or in a repository all that git does not ignore, as a clone would have."""
    top = folder
    if _git_output(["ls-files", "--", *_BUILD_FILES], folder):
        top = Path(os.fsdecode(_git_output(["rev-parse", "--show-toplevel"], folder) or b"").rstrip("\n"))
        files = list(_git_files(top, output))
    elif any((folder / name).is_file() for name in _BUILD_FILES):
        files = list(_walk(folder, output))
    else:
        files = []
    source = Source(
        name=_word(folder.name), top=top, inner=folder.relative_to(top), files=tuple(sorted(set(files)))
    )
    return _checked(source, folder)


def _git_files(top: Path, output: Path) -> Iterator[str]:
    def listed(*flags: str) -> list[str]:
        return os.fsdecode(_git_output(["ls-files", "-z", *flags], top) or b"").split("\0")[:-1]

    unignored, on_disk = set(listed("--others", "--exclude-standard")), set()
    if unignored:
        on_disk = set(_walk(top, output))
    yield from unignored & on_disk
    for name in listed():
        if (top / name / ".git").exists() and not (top / name).is_symlink():
            yield from (f"{name}/{inner}" for inner in _git_files(top / name, output))
            if (top / name / ".git").is_file():
                yield f"{name}/.git"
        elif os.path.lexists(top / name):
            yield name


def _walk(top: Path, output: Path | None = None) -> Iterator[str]:
    """Yield the files below a folder. With `output`, it is a working folder, which has more than sources."""
    for parent, folders, names in os.walk(top):
        here = Path(parent).relative_to(top)
        names += [name for name in folders if Path(parent, name).is_symlink()]
        if output is not None:
            folders[:] = [name for name in folders if _holds_source(Path(parent, name), top, output)]
            if Path(parent) == output:
                names = [name for name in names if not name.endswith(".whl")]
        for name in names:
            path = Path(parent, name)
            if path.is_file() or path.is_symlink():
                yield (here / name).as_posix()


def _holds_source(folder: Path, top: Path, output: Path) -> bool:
    if folder in (output, output / "logs") or _LEFT_BY_BUILDS.fullmatch(folder.relative_to(top).as_posix()):
        return False
    is_other_output = (folder / "logs").is_dir() and all(
        path.name == "logs" or path.suffix == ".whl" for path in folder.iterdir()
    )
    return not is_other_output and not any((folder / name).exists() for name in _NOT_SOURCE)


def _files_at(path: Path) -> list[Path]:
    """Return a file, or the files below a link to a folder."""
    paths = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [each for each in paths if each.is_file()]


def _copy_git_file(original: str, copy: str) -> None:
    # git never changes an object, and those are nearly all of a repository.
    if f"{os.sep}objects{os.sep}" in original:
        try:
            os.link(original, copy)
            return
        except OSError:
            pass
    shutil.copy2(original, copy)


def _from_archive(archive: Path, scratch: Path) -> Source:
    if archive.suffix == ".whl":
        raise SettingsError(
            f"{archive.name} is built already", "give its source, or pass it to `felloe bundle`"
        )
    top = scratch / "source"
    try:
        if zipfile.is_zipfile(archive):
            _unzip(archive, top)
        else:
            with tarfile.open(archive) as members:
                _untar(members, top)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        problem = str(error).splitlines()[0].rstrip(":")
        raise FormatError(
            f"{archive.name} is not a sound archive of sources: {problem}", "fetch it again"
        ) from None
    children = [path for path in top.glob("*") if path.name != "__MACOSX" and not path.name.startswith(".")]
    if len(children) == 1 and children[0].is_dir():
        top = children[0]
    name = re.sub(r"-v?\d.*|\.(tar|tgz|zip).*", "", archive.name)
    return _checked(
        Source(name=_word(name), top=top, inner=Path(), files=tuple(sorted(_walk(top)))), archive.name
    )


def _untar(archive: tarfile.TarFile, folder: Path) -> None:
    """Unpack files, folders and links that stay inside `folder`.

    Python before 3.11.4 has no filter for that.
    """
    folder.mkdir()
    inside = folder.resolve()
    for member in archive:
        path = (inside / member.name).resolve()
        link = (path.parent if member.issym() else inside) / member.linkname
        if not path.is_relative_to(inside):
            raise tarfile.TarError(f"{member.name} would lie outside the project")
        is_link = member.issym() or member.islnk()
        if member.isfile() or (is_link and link.resolve().is_relative_to(inside)):
            path.parent.mkdir(parents=True, exist_ok=True)
            if member.issym():
                path.symlink_to(member.linkname)
                continue
            content = archive.extractfile(member)
            assert content is not None
            with path.open("wb") as file:
                shutil.copyfileobj(content, file)
            path.chmod(0o755 if member.mode & 0o100 else 0o644)
            os.utime(path, (member.mtime, member.mtime))


def _unzip(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as members:
        for member in members.infolist():
            path = members.extract(member, folder)
            if member.external_attr >> 16 & 0o100:
                os.chmod(path, 0o755)


def _is_bare_repository(folder: Path) -> bool:
    return (folder / "HEAD").is_file() and (folder / "objects").is_dir()


def _from_git(address: str, scratch: Path, fetcher: Fetcher) -> Source:
    """Clone what pip's `git+URL@REF#subdirectory=PATH` names, with its submodules."""
    location, _, fragment = address.removeprefix("git+").partition("#")
    inner = Path(parse_qs(fragment).get("subdirectory", ["."])[0])
    # Before the path, an @ follows a user's name.
    start = re.match(r"[a-z+]+://[^/]*|[^/]*:|", location)
    assert start is not None
    path, _, reference = location[start.end() :].partition("@")
    url = start[0] + path
    offline = fetcher.settings.network.offline
    if offline and start[0] not in ("", "file://"):
        raise Error(
            f"{redact_url(url)} was not asked, since {offline} sets uv offline", "give a clone's folder"
        )
    if shutil.which("git") is None:
        raise Error("git is not installed", "install it, or give an sdist or a folder")
    if inner.is_absolute() or ".." in inner.parts or reference.startswith("-"):
        raise SettingsError(f"{redact_url(address)} is not a git URL", "write git+URL@REF#subdirectory=PATH")
    top = scratch / "source"
    shown = redact_url(url) if "://" in url else url
    fetcher.say(f"cloning {shown}")
    steps = [["clone", "--quiet", "--filter=blob:none", "--", url, str(top)]]
    if reference.startswith("refs/"):
        steps.append(["-C", str(top), "fetch", "--quiet", "origin", unquote(reference)])
        reference = "FETCH_HEAD"
    if reference:
        steps.append(["-C", str(top), "checkout", "--quiet", unquote(reference), "--"])
    steps.append(["-C", str(top), "submodule", "update", "--quiet", "--init", "--recursive"])
    for arguments in steps:
        done = _git(arguments, scratch)
        if done.returncode != 0:
            lines = redact_text(done.stderr.decode(errors="replace"), [url]).splitlines()
            problem = next((line for line in lines if line.startswith(("fatal", "error"))), "it failed")
            hint = "check the address, the branch or tag, and any credentials"
            if "submodule" in arguments:
                hint = "that is one of its submodules; clone it yourself, and give the folder"
            raise Error(f"cannot clone {shown}: {problem}", hint)
    name = path.rstrip("/").rpartition("/")[2].removesuffix(".git")
    source = Source(
        name=_word(inner.name or name), top=top, inner=inner, files=tuple(sorted(_git_files(top, scratch)))
    )
    return _checked(source, shown)


def _git(arguments: Sequence[str], folder: Path) -> "subprocess.CompletedProcess[bytes]":
    variables = os.environ | {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}
    return subprocess.run(
        ["git", *arguments], cwd=folder, env=variables, stdin=subprocess.DEVNULL, capture_output=True
    )


def _git_output(arguments: Sequence[str], folder: Path) -> bytes | None:
    """Return what git prints, or None if it fails or is not installed."""
    if shutil.which("git") is None:
        return None
    done = _git(arguments, folder)
    return done.stdout if done.returncode == 0 else None


def _download_url(address: str, scratch: Path, fetcher: Fetcher) -> Path:
    url, _, fragment = address.partition("#")
    name = unquote(urlsplit(redact_url(url)).path).rpartition("/")[2]
    listed = parse_qs(fragment).get("sha256")
    with closing(UrlFetcher(url, fetcher.settings.network)) as client:
        return _download(
            client, url, scratch / _word(name), ("sha256", listed[0]) if listed else None, fetcher
        )


def _download_sdist(dependency: Dependency, scratch: Path, fetcher: Fetcher) -> Path:
    """Fetch the newest sdist that meets a requirement, from the first place that has the project."""
    with closing(PackageSources(fetcher.request(), fetcher.settings)) as sources:
        sources.check_links()
        asked = []
        for indexes in _places(dependency.project, sources, fetcher):
            asked += indexes
            files = {file: index for index in indexes for file in index.files(dependency.project)}
            file = _newest_sdist(list(files), dependency)
            if file is not None:
                return _download(
                    files[file].fetcher, file.url, scratch / file.name.text, file.digest, fetcher
                )
            if files:
                versions = sorted({file.name.version for file in files if file.name.wheel is None})
                listed = f"it has {', '.join(map(str, versions[-8:]))}" if versions else "it has only wheels"
                raise Error(
                    f"there is no sdist of {dependency}: {listed}",
                    "ask for another version, or give a git URL",
                )
    places = ", ".join(redact_url(index.address) for index in asked) or "any index"
    raise Error(f"{dependency.project} is not a file, a folder, or a project on {places}", "check the name")


def _places(project: str, sources: PackageSources, fetcher: Fetcher) -> Iterator[list[RemoteIndex]]:
    """Yield the indexes that were named, then the user's own, and then the installer's default one."""
    address = fetcher.options.index_url
    named = None if address is None else sources.open(index_address(address))
    yield [*sources.links, *filter(None, [named])]
    yield sources.suppliers(project)
    if sources.uses_default_index(named):
        yield [sources.open(index_address(_default_index()))]


def _default_index() -> str:
    """Return the index that an installer asks if it is told of no other."""
    command = [
        find_uv() or "uv",
        "pip",
        "compile",
        "-",
        "--no-config",
        "--offline",
        "--emit-index-url",
        "--no-header",
    ]
    answer = subprocess.run(command, input="", capture_output=True, text=True)
    address = re.search(r"--index-url (\S+)", answer.stdout)
    if address is None:
        raise Error("uv does not say which index is its default", "name one with --extra-index-url")
    return address[1]


def _newest_sdist(files: Sequence[IndexFile], dependency: Dependency) -> IndexFile | None:
    sdists = [file for file in files if file.name.wheel is None and file.name.is_installable]
    if dependency.pin is None:
        sdists = [file for file in sdists if file.yanked is None]
    allowed = set(dependency.specifier.filter(file.name.version for file in sdists))
    return max(
        (file for file in sdists if file.name.version in allowed),
        key=lambda file: file.name.version,
        default=None,
    )


def _download(
    client: UrlFetcher, url: str, path: Path, digest: tuple[str, str] | None, fetcher: Fetcher
) -> Path:
    def save(reply: Reply) -> None:
        with path.open("wb") as file:
            file.writelines(reply.chunks)

    fetcher.say(f"fetching {redact_url(url)}")
    client.get(url, save)
    if digest is not None:
        with path.open("rb") as file:
            if hashlib.file_digest(file, digest[0]).hexdigest() != digest[1].lower():
                raise FormatError(
                    f"{path.name} does not have the hash that is listed for it", "tell the index's owner"
                )
    return path


def _word(name: str) -> str:
    """Return a name that any shell script and file system takes."""
    return re.sub(r"[^A-Za-z0-9_.+-]+", "_", name).strip(".")[-80:] or "project"
