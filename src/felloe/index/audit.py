"""Checking a published index as its users see it: its pages, its files and its sets."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from packaging.utils import canonicalize_name

from felloe.errors import Error, FormatError
from felloe.findings import Finding, codes
from felloe.index.options import ONLY_TO_PUBLISH, IndexOptions, with_flags
from felloe.index.pages import SiteMetadata
from felloe.index.survey import Survey
from felloe.repository import (
    AbsentError,
    IndexFile,
    Page,
    RemoteIndex,
    index_address,
    join_url,
    read_installer_settings,
    redact_url,
    size_of,
)
from felloe.requirements import PackageMetadata, parse_requirement
from felloe.resolve import Rules
from felloe.sdk import load_profile

_THREADS = 8
# A folder for a GPU may hold a folder for each torch.
_DEEPEST_INDEX = 2
# Without `deep`, a larger file on a server is not fetched for its hash.
LARGEST_FETCHED = 16 << 20
_REPUBLISH = "publish or upload the site again"


def check(
    location: str | os.PathLike[str], options: IndexOptions | None = None, **flags: Any
) -> list[Finding]:
    """Find the incomplete sets, broken links, wrong hashes and wrong sidecars of a URL or a folder.

    The flags of `felloe index --check` come as keywords, such as `deep=True`, or in `options`.
    """
    options = with_flags(options, flags, refused=("check", "strict", *ONLY_TO_PUBLISH))
    profile = None
    packages = options.package
    if options.sdk is not None:
        profile = load_profile(options.sdk)
        packages = packages or profile.install.packages
    declared = [str(parse_requirement(text)) for text in packages]
    network = read_installer_settings(["pip", "uv"]).network.with_patience(options.timeout, options.retries)
    with ExitStack() as stack:

        def open_index(address: str) -> RemoteIndex:
            return stack.enter_context(RemoteIndex(address, network))

        top = open_index(index_address(location))
        others = [open_index(index_address(url)) for url in options.extra_index_url]
        root = top.read_root()
        if root is None or not (root.files or root.folders):
            address = redact_url(top.address)
            answer = "lists no packages" if root else f"answered {top.absent[address]}"
            raise Error(f"{address} {answer}", "name the site's root, as given to --index-url")
        site = SiteMetadata.read(root)
        rules = Rules(profile or site.profile, options.pair or site.pairs)
        audit = _Audit(rules, declared or site.packages, others, options.deep)

        def check_with_folders(index: RemoteIndex, page: Page, depth: int) -> list[Finding]:
            findings, folders = audit.check_index(index, page)
            for folder in folders if depth < _DEEPEST_INDEX else ():
                below = open_index(join_url(index.address, folder))
                its_page = below.read_root()
                if its_page is not None:
                    inner = check_with_folders(below, its_page, depth + 1)
                    findings += [replace(finding, path=f"{folder}/{finding.path}") for finding in inner]
            return findings

        return check_with_folders(top, root, 0)


@dataclass(frozen=True, slots=True)
class _FileVerdict:
    """Holds what is wrong with a file, and whether its hash went unchecked."""

    findings: list[Finding]
    is_hash_unchecked: bool = False


@dataclass(frozen=True, slots=True)
class _Folder:
    """What one link of a root page leads to."""

    is_project: bool = False
    is_family: bool = False
    findings: list[Finding] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class _ReadableFiles:
    """An index whose damaged pages, which have been reported, count as empty."""

    index: RemoteIndex

    def files(self, project: str) -> Sequence[IndexFile]:
        try:
            return self.index.files(project)
        except FormatError:
            return ()

    def metadata(self, file: IndexFile) -> PackageMetadata:
        return self.index.metadata(file)


class _Audit:
    def __init__(self, rules: Rules, packages: Sequence[str], others: list[RemoteIndex], deep: bool) -> None:
        self._rules = rules
        self._packages = packages
        self._others = others
        self._deep = deep
        # Families share files.
        self._verdicts: dict[object, _FileVerdict] = {}

    def check_index(self, index: RemoteIndex, root: Page) -> tuple[list[Finding], list[str]]:
        """Return the findings of one index, and the folders in it that are indexes themselves."""
        findings: list[Finding] = []
        families: list[str] = []
        projects = {file.name.project for file in root.files}
        names = [] if projects else list(root.folders)
        pool = ThreadPoolExecutor(_THREADS)
        try:
            for name, folder in zip(names, pool.map(partial(_check_folder, index, root), names), strict=True):
                findings += folder.findings
                if folder.is_family:
                    families.append(name)
                elif folder.is_project:
                    projects.add(canonicalize_name(name))
            files = [file for project in sorted(projects) for file in index.files(project)]
            verdicts = list(pool.map(partial(self._verdict, index), files))
        finally:
            pool.shutdown(cancel_futures=True)
        for verdict in verdicts:
            findings += verdict.findings
        findings += _hash_findings(files, verdicts)
        survey = Survey(_ReadableFiles(index), projects, self._rules, self._packages)
        findings += survey.problems()
        # A flat page is used beside another index, and so is a site that names one.
        stands_alone = not (index.is_flat or SiteMetadata.read(root).extra_index_urls)
        if self._others or stands_alone:
            findings += survey.missing_dependencies(self._others)
        if not index.is_flat:
            findings += survey.labels_in_names_only()
        # A broken sidecar has been reported with its file.
        findings += [finding for finding in index.findings if finding.code != codes.INDEX_SIDECAR_BROKEN]
        return findings, families

    def _verdict(self, index: RemoteIndex, file: IndexFile) -> _FileVerdict:
        key = file.url, file.digest, file.sidecar_digest, file.requires_python
        if key not in self._verdicts:
            self._verdicts[key] = _check_file(index, file, deep=self._deep)
        return self._verdicts[key]


def _hash_findings(files: Sequence[IndexFile], verdicts: Sequence[_FileVerdict]) -> list[Finding]:
    findings = []
    unchecked = sum(verdict.is_hash_unchecked for verdict in verdicts)
    if unchecked:
        message = f"the hashes of {unchecked} large files were not compared with their bytes"
        findings.append(codes.HASHES_UNCHECKED.at("", message, "pass --deep to fetch them"))
    without_hash = sum(file.digest is None for file in files)
    if without_hash:
        message = f"{without_hash} files are listed without a hash"
        findings.append(codes.HASH_MISSING.at("", message, "installers cannot verify those"))
    return findings


def _check_folder(index: RemoteIndex, root: Page, name: str) -> _Folder:
    project = canonicalize_name(name)
    # Other generators write no index.json, and their servers may answer anything for it.
    has_both_forms = "felloe:format" in root.meta

    def compare_forms(folder: str, files: Sequence[IndexFile]) -> list[Finding]:
        if not has_both_forms:
            return []
        return _compare_forms(index, folder, files)

    try:
        files = index.files(project)
        if files:
            return _Folder(is_project=True, findings=compare_forms(project, files))
        page = index.page(join_url(index.address, name))
    except FormatError as error:
        broken = codes.INDEX_LINK_BROKEN.at(f"{name}/", error.message, _REPUBLISH)
        return _Folder(findings=[broken, *compare_forms(project, ())])
    if page and page.folders:
        return _Folder(is_family=True)
    if page and (name == project or not page.files):
        return _Folder(findings=compare_forms(name, ()))
    message = f"{redact_url(join_url(index.address, project))}, which installers ask for, is not there"
    return _Folder(findings=[codes.INDEX_LINK_BROKEN.at(f"{name}/", message, _REPUBLISH)])


def _compare_forms(index: RemoteIndex, folder: str, files: Sequence[IndexFile]) -> list[Finding]:
    """Report an index.json that lists other files than `files`, which the HTML page lists."""

    def facts(listed: Sequence[IndexFile]) -> set[object]:
        return {(file.name.text, file.url, file.digest, file.sidecar_digest, file.yanked) for file in listed}

    path, mark, query = join_url(index.address, folder).partition("?")
    message = "does not list the same files as the HTML page"
    try:
        page = index.page(f"{path}index.json{mark}{query}")
        if page is not None and facts(page.files) == facts(files):
            return []
    except FormatError as error:
        message = error.message
    return [codes.FORMS_DIFFER.at(f"{folder}/index.json", message, _REPUBLISH)]


def _check_file(index: RemoteIndex, file: IndexFile, *, deep: bool) -> _FileVerdict:
    """Check a file's link, size, hash, sidecar and metadata."""
    name, url = file.name.text, file.url
    findings = []
    if "+" in urlsplit(url).path.rpartition("/")[2]:
        message = "its link holds a +, which buckets read as a space"
        findings.append(codes.LINK_UNESCAPED.at(name, message, "write it as %2B"))
    try:
        size = size_of(index.fetcher, url)
    except FormatError as error:
        return _FileVerdict([*findings, codes.INDEX_LINK_BROKEN.at(name, error.message, _REPUBLISH)])
    may_fetch = deep or url.startswith("file:") or (size or 0) <= LARGEST_FETCHED
    if size is not None and file.size is not None and size != file.size:
        message = f"has {size} bytes, and its page says {file.size}"
        findings.append(codes.HASH_MISMATCH.at(name, message, _REPUBLISH))
    elif file.digest and may_fetch:
        algorithm, listed = file.digest
        if index.measure(file, algorithm)[0] != listed:
            message = f"does not have the {algorithm} that its page lists"
            findings.append(codes.HASH_MISMATCH.at(name, message, _REPUBLISH))
    try:
        findings += _check_metadata(index, file)
    except FormatError as error:
        findings.append(codes.INDEX_FILE_DAMAGED.at(name, error.message, _REPUBLISH))
    return _FileVerdict(findings, is_hash_unchecked=file.digest is not None and not may_fetch)


def _check_metadata(index: RemoteIndex, file: IndexFile) -> list[Finding]:
    findings = []
    if (file.has_sidecar or file.metadata_link) and file.name.wheel:
        problem = _sidecar_problem(index, file)
        if problem:
            findings.append(codes.INDEX_SIDECAR_BROKEN.at(file.name.text, problem, _REPUBLISH))
    if file.name.is_installable:
        stated = index.metadata(file).requires_python
        if file.requires_python and _clauses(stated) != _clauses(file.requires_python):
            message = f"its Requires-Python is {stated!r}, and its page says {file.requires_python!r}"
            findings.append(codes.REQUIRES_PYTHON_MISMATCH.at(file.name.text, message, _REPUBLISH))
    return findings


def _sidecar_problem(index: RemoteIndex, file: IndexFile) -> str | None:
    try:
        sidecar = index.sidecar(file)
    except AbsentError as error:
        return f"its page lists a metadata file, and {error.message}"
    except FormatError as error:
        return error.message
    inner, _ = index.inner_metadata(file)
    return None if sidecar == inner else "its metadata file differs from the wheel's METADATA"


def _clauses(specifiers: str) -> set[str]:
    return set(specifiers.replace(" ", "").split(","))
