"""Damaged pages and archives give a result or a felloe.Error."""

import io
import json
import tarfile
import zipfile
from contextlib import suppress
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from felloe import Error
from felloe.index import publish
from felloe.index.pages import SiteMetadata
from felloe.index.state import STATE_FILE
from felloe.repository.files import parse_file_name, restored_name
from felloe.repository.metadata import metadata_in_wheel, parse_metadata, read_sdist
from felloe.repository.pages import MOST_LINKS, parse_page
from felloe.requirements import PackageMetadata
from felloe.resolve.rules import Rules
from support.sysroots import put
from support.torch_builds import metadata, sdist, wheel

RULES = Rules()
seeded = settings(max_examples=250, derandomize=True, deadline=None)
edits = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 8), st.binary(max_size=4)), min_size=1, max_size=4)


def mutate(data, changes):
    for place, length, new in changes:
        at = int(place * len(data))
        data = data[:at] + new + data[at + length :]
    return data


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    fields = {"requires": ['triton==3.5.1; platform_system == "Linux"'], "python": ">=3.10"}
    found = {
        "wheel": wheel(folder, "demo", "1.0+cu128", **fields),
        "sdist": sdist(folder, "demo", "1.0", **fields),
    }
    publish(folder, folder / "site")
    return found | {"html": folder / "site/demo/index.html", "json": folder / "site/demo/index.json"}


@seeded
@given(form=st.sampled_from(["html", "json"]), changes=edits)
def test_pages(samples, form, changes):
    with suppress(Error):
        page = parse_page("http://127.0.0.1/demo/", mutate(samples[form].read_bytes(), changes))
        assert all(file.url.isascii() and len(file.url.split()) == 1 for file in page.files)


@seeded
@given(kind=st.sampled_from(["wheel", "sdist", "metadata"]), changes=edits)
def test_archives_and_metadata(samples, kind, changes):
    path = samples.get(kind, samples["wheel"])
    name, stream = parse_file_name(path.name), io.BytesIO(mutate(path.read_bytes(), changes))
    with suppress(Error):
        if kind == "sdist":
            result = read_sdist(stream, name)
        elif kind == "wheel":
            result = parse_metadata(metadata_in_wheel(stream, name)[0], name)
        else:
            text = metadata("demo", "1.0+cu128", ['a[b]>=1; extra == "c"'], ["c"])
            result = parse_metadata(mutate(text.encode(), changes), name)
        assert isinstance(result, PackageMetadata)


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=6)
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=6), inner))
PLACES = [
    *((key,) for key in ("meta", "files", "projects", "project-status", "_felloe")),
    ("meta", "api-version"),
    *(("files", 0, key) for key in ("filename", "url", "hashes", "size", "yanked", "core-metadata")),
    *(("files", 0, key) for key in ("requires-python", "upload-time")),
]


@seeded
@given(place=st.sampled_from(PLACES), value=values)
def test_any_value_anywhere_in_a_json_page(samples, place, value):
    document = inner = json.loads(samples["json"].read_bytes())
    for key in place[:-1]:
        inner = inner[key]
    inner[place[-1]] = value
    with suppress(Error):
        page = parse_page("http://127.0.0.1/demo/", json.dumps(document).encode())
        assert all(isinstance(file.requires_python + file.uploaded + file.url, str) for file in page.files)
        assert isinstance(SiteMetadata.read(page), SiteMetadata)


@seeded
@given(changes=edits)
def test_file_names_and_the_labels_in_them(changes):
    original = b"torch-2.9.1+rocm7.13.0a20260425.lw.gitff65f5bc-1-cp312-cp312-linux_x86_64-gfx942.whl"
    if name := restored_name(mutate(original, changes).decode(errors="surrogateescape")):
        assert name.text.isascii()
        assert "/" not in name.text
        assert RULES.describe(RULES.label(name.project, name.version))


@seeded
@given(changes=edits)
def test_the_state_of_a_site(samples, changes):
    site = samples["html"].parents[1]
    copy = site.with_name("copy")
    put(copy, STATE_FILE, "").write_bytes(mutate((site / STATE_FILE).read_bytes(), changes))
    with suppress(Error):
        assert publish(None, copy, dry_run=True).files <= 2


class Anchors(HTMLParser):
    def __init__(self):
        super().__init__()
        self.found = []

    def handle_starttag(self, tag, attrs):
        values = dict(attrs)
        if tag == "a" and "href" in values:
            self.found.append((values["href"], values.get("data-requires-python") or ""))


LINK = "demo-1.0-py3-none-any.whl"
MARKUP = [
    f'<a href="{LINK}">x</a>',
    f"<A\nHREF = '{LINK}' data-requires-python='>=3.9'>x</A>",
    f'<a title=it\'s href={LINK} data-requires-python="&gt;=3,&#60;4" data-yanked>x</a>',
    f'<a title="a > b" href="{LINK}" />',
    f'<!-- <a href="{LINK}"> -->',
    f"<script>write('<a href=\"{LINK}\">')</script>",
    f'<abbr href="{LINK}">1 < 2</abbr>',
    "<br/>\r\n",
]


@seeded
@given(pieces=st.lists(st.sampled_from(MARKUP), max_size=8))
def test_links_are_those_that_pythons_html_parser_finds(pieces):
    text = f"<!DOCTYPE html><html><body>{''.join(pieces)}</body></html>"
    oracle = Anchors()
    oracle.feed(text)
    files = parse_page("http://127.0.0.1/demo/", text.encode()).files
    assert [(file.link, file.requires_python) for file in files] == oracle.found


def test_both_forms_of_a_page_read_alike(samples):
    def facts(form):
        files = parse_page("http://127.0.0.1/demo/", samples[form].read_bytes()).files
        return [
            (each.url, each.digest, each.size, each.requires_python, each.sidecar_digest) for each in files
        ]

    assert facts("html") == facts("json")
    assert len(facts("html")) == 2


def test_limits():
    with pytest.raises(Error, match="more than 250000 links"):
        parse_page("http://127.0.0.1/", b'{"meta": {}, "files": [%s0]}' % (b"0," * MOST_LINKS))
    with pytest.raises(Error, match="is not a page"):
        parse_page("http://127.0.0.1/", b'{"meta":' + b"[" * 200_000)
    for unfinished in (b"<a ", b'<a href="', b"<a b= ", b"<!--", b"<script>"):
        with pytest.raises(Error, match=r"cut short|is not a page"):
            parse_page("http://127.0.0.1/", unfinished * 200_000)

    name, stream = parse_file_name("demo-1.0-py3-none-any.whl"), io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("demo-1.0.dist-info/METADATA", bytes(17 << 20))
    with pytest.raises(Error, match="limit of 16 MiB"):
        metadata_in_wheel(stream, name)
    with pytest.raises(Error, match="not valid"):
        parse_metadata(metadata("demo", "1.0", ["a; " + "(" * 5000]).encode(), name)

    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w:gz", compresslevel=1) as archive:
        archive.addfile(tarfile.TarInfo("x" * (17 << 20)))
    with pytest.raises(Error, match="out of range"):
        read_sdist(io.BytesIO(stream.getvalue()), parse_file_name("demo-1.0.tar.gz"))
