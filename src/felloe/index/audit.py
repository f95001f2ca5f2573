"""Checking a published index as its users see it."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import urlsplit

from packaging.utils import canonicalize_name

from felloe.errors import Error, FormatError
from felloe.findings import Finding, Severity
from felloe.index.site_metadata import SiteMetadata
from felloe.index.survey import Survey
from felloe.repository.fetch import CONNECTIONS, AbsentError
from felloe.repository.files import IndexFile
from felloe.repository.pages import Page
from felloe.repository.ranges import size_of
from felloe.repository.remote import RemoteIndex
from felloe.repository.urls import index_address, join_url, redact_url
from felloe.resolve.rules import Rules, parse_requirement
from felloe.sdk import Profile, load_profile

# Without `deep`, a larger file on a server is not fetched for its hash.
LARGEST_FETCHED = 16 << 20
_REPUBLISH = "publish or upload the site again"


class _Verdict(NamedTuple):
    findings: list[Finding]
    is_unhashed: bool = False


def check(
    location: str | os.PathLike[str],
    *,
    sdk: str | os.PathLike[str] | Profile | None = None,
    packages: Sequence[str] = (),
    pairs: Sequence[str] = (),
    extra_index_urls: Sequence[str] = (),
    deep: bool = False,
    timeout: float = 30,
    retries: int = 3,
) -> list[Finding]:
    """Find the incomplete sets, broken links, wrong hashes and wrong sidecars of a URL or a folder."""
    profile = load_profile(sdk) if isinstance(sdk, str | os.PathLike) else sdk
    declared = [
        str(parse_requirement(text)) for text in packages or (profile.install.packages if profile else ())
    ]
    with ExitStack() as stack:
        top, *others = (
            stack.enter_context(RemoteIndex(index_address(each), timeout=timeout, retries=retries))
            for each in (location, *extra_index_urls)
        )
        root = top.read_root()
        if root is None or not (root.files or root.folders):
            answer = "lists no packages" if root else f"answered {top.absent[redact_url(top.address)]}"
            raise Error(
                f"{redact_url(top.address)} {answer}", "name the site's root, as given to --index-url"
            )
        notes = SiteMetadata.read(root)
        rules = Rules(profile or notes.profile, pairs or notes.pairs)
        audit = _Audit(rules, declared or notes.packages, others, deep)
        findings, families = audit.index(top, root)
        for family in families:
            index = stack.enter_context(
                RemoteIndex(join_url(top.address, family), timeout=timeout, retries=retries)
            )
            page = index.read_root()
            inner = audit.index(index, page)[0] if page else []
            findings += [replace(each, path=f"{family}/{each.path}") for each in inner]
        return findings


class _Audit:
    def __init__(self, rules: Rules, packages: Sequence[str], others: list[RemoteIndex], deep: bool) -> None:
        self._rules = rules
        self._packages = packages
        self._others = others
        self._deep = deep
        # Families share files.
        self._verdicts: dict[object, _Verdict] = {}

    def index(self, index: RemoteIndex, root: Page) -> tuple[list[Finding], list[str]]:
        """The findings of one index, and the folders in it that are indexes themselves."""
        findings: list[Finding] = []
        families: list[str] = []
        projects = {file.name.project for file in root.files}
        pool = ThreadPoolExecutor(CONNECTIONS)
        try:
            names = [] if projects else list(root.folders)
            for name, (kind, found) in zip(
                names, pool.map(lambda name: _folder(index, root, name), names), strict=True
            ):
                findings += found
                if kind == "family":
                    families.append(name)
                elif kind == "project":
                    projects.add(canonicalize_name(name))
            files = [file for project in sorted(projects) for file in index.files(project)]
            verdicts = list(pool.map(lambda file: self._verdict(index, file), files))
        finally:
            pool.shutdown(cancel_futures=True)
        findings += [finding for verdict in verdicts for finding in verdict.findings]
        if unhashed := sum(verdict.is_unhashed for verdict in verdicts):
            message = f"the hashes of {unhashed} large files were not compared with their bytes"
            findings.append(Finding("hashes-unchecked", "note", "", message, "pass --deep to fetch them"))
        if hashless := sum(file.digest is None for file in files):
            message = f"{hashless} files are listed without a hash"
            findings.append(Finding("hash-missing", "warning", "", message, "installers cannot verify those"))
        survey = Survey(index, projects, self._rules, self._packages)
        findings += survey.incomplete()
        # A flat page is used beside another index, and so is a site that names one.
        if self._others or not (index.is_flat or SiteMetadata.read(root).extra_index_urls):
            findings += survey.missing_dependencies(self._others)
        return findings + [each for each in index.findings if each.code != "sidecar-broken"], families

    def _verdict(self, index: RemoteIndex, file: IndexFile) -> _Verdict:
        key = file.url, file.digest, file.sidecar_digest, file.requires_python
        if key not in self._verdicts:
            self._verdicts[key] = self._examine(index, file)
        return self._verdicts[key]

    def _examine(self, index: RemoteIndex, file: IndexFile) -> _Verdict:
        findings = []

        def report(code: str, message: str, hint: str = _REPUBLISH, severity: Severity = "error") -> None:
            findings.append(Finding(code, severity, file.name.text, message, hint))

        if "+" in urlsplit(file.url).path.rpartition("/")[2]:
            report(
                "link-unescaped",
                "its link holds a +, which buckets read as a space",
                "write it as %2B",
                "warning",
            )
        try:
            size = size_of(index.fetcher, file.url)
        except FormatError as error:
            report("link-broken", error.message)
            return _Verdict(findings)
        is_cheap = file.url.startswith("file:") or (size or 0) <= LARGEST_FETCHED
        if None not in (size, file.size) and size != file.size:
            report("hash-mismatch", f"has {size} bytes, and its page says {file.size}")
        elif (
            file.digest
            and (self._deep or is_cheap)
            and index.measure(file, file.digest[0])[0] != file.digest[1]
        ):
            report("hash-mismatch", f"does not have the {file.digest[0]} that its page lists")
        try:
            if file.has_sidecar and file.name.wheel and (problem := _sidecar_problem(index, file)):
                report("sidecar-broken", problem)
            if file.name.is_installable:
                stated = index.metadata(file).requires_python
                if file.requires_python and _clauses(stated) != _clauses(file.requires_python):
                    message = f"its Requires-Python is {stated!r}, and its page says {file.requires_python!r}"
                    report("requires-python-mismatch", message, severity="warning")
        except FormatError as error:
            report("file-damaged", error.message)
        return _Verdict(findings, file.digest is not None and not (self._deep or is_cheap))


def _folder(index: RemoteIndex, root: Page, name: str) -> tuple[str, list[Finding]]:
    """Whether a link of the root page leads to a project or to a family, and what is wrong with it."""
    project = canonicalize_name(name)
    try:
        if files := index.files(project):
            # Other generators write no index.json, and their servers may answer anything for it.
            has_both_forms = "felloe:format" in root.meta
            return "project", list(_forms_differ(index, project, files)) if has_both_forms else []
        page = index.page(join_url(index.address, name))
    except FormatError as error:
        return "", [Finding("link-broken", "error", f"{name}/", error.message, _REPUBLISH)]
    if page and page.folders:
        return "family", []
    if page and (name == project or not page.files):
        return "", []
    message = f"{redact_url(join_url(index.address, project))}, which installers ask for, is not there"
    return "", [Finding("link-broken", "error", f"{name}/", message, _REPUBLISH)]


def _forms_differ(index: RemoteIndex, project: str, files: Sequence[IndexFile]) -> Iterator[Finding]:
    def facts(listed: Sequence[IndexFile]) -> set[object]:
        return {(file.name.text, file.url, file.digest, file.sidecar_digest, file.yanked) for file in listed}

    path, mark, query = join_url(index.address, project).partition("?")
    page = index.page(f"{path}index.json{mark}{query}")
    if page is None or facts(page.files) != facts(files):
        message = "does not list the same files as the HTML page"
        yield Finding("forms-differ", "error", f"{project}/index.json", message, _REPUBLISH)


def _sidecar_problem(index: RemoteIndex, file: IndexFile) -> str | None:
    try:
        sidecar = index.sidecar(file)
    except AbsentError as error:
        return f"its page lists a metadata file, and {error.message}"
    except FormatError as error:
        return error.message
    return (
        None
        if sidecar == index.inner_metadata(file)
        else "its metadata file differs from the wheel's METADATA"
    )


def _clauses(specifiers: str) -> set[str]:
    return set(specifiers.replace(" ", "").split(","))
