"""Checking a published index as its users see it."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial

from packaging.utils import canonicalize_name

from felloe.errors import Error, FormatError
from felloe.findings import Finding, codes
from felloe.index.file_checks import REPUBLISH, FileVerdict, check_file
from felloe.index.site_metadata import SiteMetadata
from felloe.index.survey import Survey
from felloe.repository import (
    IndexFile,
    Page,
    RemoteIndex,
    index_address,
    join_url,
    read_installer_settings,
    redact_url,
)
from felloe.requirements import PackageMetadata, parse_requirement
from felloe.resolve import Rules
from felloe.sdk import Profile, load_profile

_THREADS = 8


def check(
    location: str | os.PathLike[str],
    *,
    sdk: str | os.PathLike[str] | Profile | None = None,
    packages: Sequence[str] = (),
    pairs: Sequence[str] = (),
    extra_index_urls: Sequence[str] = (),
    deep: bool = False,
    timeout: float | None = None,
    retries: int | None = None,
) -> list[Finding]:
    """Find the incomplete sets, broken links, wrong hashes and wrong sidecars of a URL or a folder."""
    profile = load_profile(sdk) if isinstance(sdk, str | os.PathLike) else sdk
    if not packages and profile is not None:
        packages = profile.install.packages
    declared = [str(parse_requirement(text)) for text in packages]
    network = read_installer_settings(["pip", "uv"]).network.with_patience(timeout, retries)
    with ExitStack() as stack:

        def open_index(address: str) -> RemoteIndex:
            return stack.enter_context(RemoteIndex(address, network))

        top = open_index(index_address(location))
        others = [open_index(index_address(url)) for url in extra_index_urls]
        root = top.read_root()
        if root is None or not (root.files or root.folders):
            address = redact_url(top.address)
            answer = "lists no packages" if root else f"answered {top.absent[address]}"
            raise Error(f"{address} {answer}", "name the site's root, as given to --index-url")
        site = SiteMetadata.read(root)
        rules = Rules(profile or site.profile, pairs or site.pairs)
        audit = _Audit(rules, declared or site.packages, others, deep)
        findings, families = audit.check_index(top, root)
        for family in families:
            index = open_index(join_url(top.address, family))
            page = index.read_root()
            if page is not None:
                inner, _ = audit.check_index(index, page)
                findings += [replace(finding, path=f"{family}/{finding.path}") for finding in inner]
        return findings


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
        self._verdicts: dict[object, FileVerdict] = {}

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
            verdicts = list(pool.map(partial(self._check_file, index), files))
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

    def _check_file(self, index: RemoteIndex, file: IndexFile) -> FileVerdict:
        key = file.url, file.digest, file.sidecar_digest, file.requires_python
        if key not in self._verdicts:
            self._verdicts[key] = check_file(index, file, deep=self._deep)
        return self._verdicts[key]


def _hash_findings(files: Sequence[IndexFile], verdicts: Sequence[FileVerdict]) -> list[Finding]:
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
    try:
        files = index.files(project)
        if files:
            return _Folder(
                is_project=True, findings=_compare_forms(index, project, files) if has_both_forms else []
            )
        page = index.page(join_url(index.address, name))
    except FormatError as error:
        findings = [codes.INDEX_LINK_BROKEN.at(f"{name}/", error.message, REPUBLISH)]
        if has_both_forms:
            findings += _compare_forms(index, project, ())
        return _Folder(findings=findings)
    if page and page.folders:
        return _Folder(is_family=True)
    if page and (name == project or not page.files):
        return _Folder(findings=_compare_forms(index, name, ()) if has_both_forms else [])
    message = f"{redact_url(join_url(index.address, project))}, which installers ask for, is not there"
    return _Folder(findings=[codes.INDEX_LINK_BROKEN.at(f"{name}/", message, REPUBLISH)])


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
    return [codes.FORMS_DIFFER.at(f"{folder}/index.json", message, REPUBLISH)]
