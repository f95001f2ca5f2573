"""felloe works where pip does: mirrors, proxies, netrc and certificates, and servers that misbehave."""

import gzip
import time

import pytest

from support.commands import run
from support.environments import Venv
from support.rigs import require
from support.sysroots import put
from support.torch_builds import torch, trio, wheel


@pytest.fixture
def server(serve, house):
    for version in ("2.8.0", "2.9.1"):
        torch(house, f"{version}+cu128")
    server = serve()
    server.publish(house)
    return server


@pytest.fixture
def attempt(install, server):
    def call(*words, status=0):
        return install("torch", "--index-url", f"{server.url}/whl", "--dry-run", *words, status=status)

    return call


@pytest.fixture
def configure(tmp_path, monkeypatch):
    """Switches the files of pip and uv on, in a home that is empty, and writes one or sets a variable."""
    for name in ("PIP_CONFIG_FILE", "UV_NO_CONFIG", "PIP_INDEX_URL", "UV_INDEX_URL"):
        monkeypatch.delenv(name)

    def call(place, text):
        if place.isupper():
            monkeypatch.setenv(place, text)
        else:
            put(tmp_path, place, text)

    return call


@pytest.mark.parametrize(
    ("place", "text"),
    [
        ("PIP_INDEX_URL", "URL"),
        ("UV_DEFAULT_INDEX", "company=URL"),
        ("home/.config/pip/pip.conf", "\ufeff[global]\r\nindex_url = URL\r\n"),
        ("home/.pip/pip.conf", "[global]\nindex-url = http://127.0.0.1:9/\n[install]\nindex-url = URL\n"),
        ("my env é/pip.conf", "[global]\nindex-url = URL\n"),
        ("home/.config/uv/uv.toml", '[[index]]\nurl = "URL"\ndefault = true\n'),
        ("uv.toml", '[pip]\nindex-url = "URL"\n'),
        ("pyproject.toml", '[tool.uv]\nindex-url = "URL"\n'),
    ],
)
def test_a_mirror_is_asked_before_the_vendor(vendors, server, install, configure, place, text):
    configure(place, text.replace("URL", f"{server.url}/whl"))
    outcome = install("torch", "--gpu", "sm_90", "--dry-run").stdout
    assert "torch==2.9.1+cu128" in outcome
    assert f"the mirror in {place}" in outcome or f"/{place}\n" in outcome
    assert vendors.hits == []


def test_a_mirror_without_the_build_is_named_in_the_error(vendors, server, install, configure):
    configure("PIP_INDEX_URL", f"{server.url}/whl".replace("://", "://user:secret@"))
    error = install("torch", "--gpu", "gfx942", "--dry-run", status=2).stderr
    assert "(the mirror in PIP_INDEX_URL)" in error
    assert "secret" not in error
    assert vendors.hits
    server.routes["/whl/torch/"] = b""
    assert "that mirror is set in PIP_INDEX_URL" in install("--gpu", "sm_90", status=2).stderr


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_mirror_supplies_what_the_named_index_lacks(
    serve, install, house, env, tmp_path, configure, installer
):
    trio(house, "cpu", requires=["jinja2"])
    wheel(house, "jinja2", "3.0", requires=["markupsafe"])
    wheel(tmp_path / "mirror", "markupsafe", "2.0")
    trio(tmp_path / "mirror", "", ("2.14.0", "0.29.0", "2.11.0"))
    mirror, index = serve(absent=404, login="user:secret"), serve()
    url = mirror.publish(tmp_path / "mirror").replace("://", "://user:secret@")
    configure("home/.config/pip/pip.conf", f"[global]\nindex-url = {url}\n")
    configure("home/.config/uv/uv.toml", f'index-url = "{url}"\n')
    outcome = install("--index-url", index.publish(house), "--installer", installer, "--skip-verify")
    assert (env.versions()["torch"], env.versions()["markupsafe"]) == ("2.9.1+cpu", "2.0")
    assert "secret" not in outcome.stdout + outcome.stderr
    assert not any(hit.authorization for hit in index.hits)


def test_a_faulty_pip_conf_is_named_and_not_quoted(attempt, configure):
    configure("home/.config/pip/pip.conf", "index-url = http://user:secret@127.0.0.1/\n")
    error = attempt(status=2).stderr
    assert "pip.conf is not a configuration file" in error
    assert "secret" not in error


def test_a_netrc_that_others_may_read(server, attempt, tmp_path):
    server.login = "builder:secret"
    put(tmp_path, "home/.netrc", "machine 127.0.0.1 login builder password secret\n").chmod(0o644)
    assert "torch==2.9.1+cu128" in attempt().stdout


@pytest.mark.parametrize(
    ("settings", "is_used"),
    [
        ({"ALL_PROXY": "URL"}, True),
        ({"PIP_PROXY": "URL", "NO_PROXY": "127.0.0.1"}, True),
        ({"home/.pip/pip.conf": "[global]\nproxy = URL\n"}, True),
        ({"HTTP_PROXY": "URL", "NO_PROXY": "10.0.0.0/8"}, True),
        ({"HTTP_PROXY": "URL", "NO_PROXY": "example.com, 127.0.0.0/8"}, False),
    ],
)
def test_proxies(server, attempt, serve, configure, settings, is_used):
    proxy = serve()
    proxy.routes = {server.url + path: target for path, target in server.routes.items()}
    for place, text in settings.items():
        configure(place, text.replace("URL", proxy.url))
    assert "torch==2.9.1+cu128" in attempt().stdout
    assert (bool(proxy.hits), bool(server.hits)) == (is_used, not is_used)


def test_pip_is_run_if_only_it_knows_the_proxy(server, install, serve, tmp_path, monkeypatch):
    proxy, bare = serve(), Venv(tmp_path / "bare", with_pip=False)
    proxy.routes = {server.url + path: target for path, target in server.routes.items()}
    monkeypatch.setenv("PIP_PROXY", proxy.url)
    install("torch", "--index-url", f"{server.url}/whl", "--python", bare.python, "--skip-verify")
    assert (bare.versions(), server.hits) == ({"torch": "2.9.1+cu128"}, [])


def certificate(folder, name):
    """Makes an authority in `folder`, and returns the certificate and key of a server that it vouches for."""
    folder.mkdir()
    request = [require("openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    request += ["-nodes", "-days", "2"]
    authority = ["-keyout", f"{name}-ca.key", "-out", folder / "ca.pem", "-addext", "keyUsage=keyCertSign"]
    run(*request, "-subj", f"/CN={name}", *authority)
    leaf = [
        "-CA",
        folder / "ca.pem",
        "-CAkey",
        f"{name}-ca.key",
        "-keyout",
        f"{name}.key",
        "-out",
        f"{name}.pem",
    ]
    limits = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    run(*request, "-subj", "/CN=index", *leaf, *limits)
    return f"{name}.pem", f"{name}.key"


def test_authorities_add_up_and_may_be_a_folder(serve, install, house, tmp_path, monkeypatch):
    trio(house, "cpu")
    wheel(tmp_path / "other", "addon", "3.0", requires=["torch"])
    url = serve(certificate=certificate(tmp_path / "one", "one")).publish(house)
    extra = serve(certificate=certificate(tmp_path / "two", "two")).publish(tmp_path / "other")
    monkeypatch.setenv("PIP_CERT", "one/ca.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", "two")
    outcome = install("torch", "addon", "--index-url", url, "--extra-index-url", extra, "--dry-run")
    assert "addon==3.0" in outcome.stdout


def test_a_trusted_host_and_a_bundle_that_is_not_there(serve, install, house, tmp_path, monkeypatch):
    trio(house, "cpu")
    url = serve(certificate=certificate(tmp_path / "one", "one")).publish(house)
    monkeypatch.setenv("PIP_TRUSTED_HOST", "127.0.0.1")
    install("--index-url", url, "--dry-run")
    monkeypatch.setenv("PIP_CERT", "absent.pem")
    assert "cannot read certificates from" in install("--index-url", url, "--dry-run", status=2).stderr


def test_retry_after_is_waited_for_within_a_limit(server, attempt):
    page = server.routes["/whl/torch/"]
    times = []

    def busy(handler):
        times.append(time.monotonic())
        status, headers = [(520, {"Retry-After": "soon"}), (429, {"Retry-After": 1}), (200, {})][
            len(times) - 1
        ]
        handler.reply(status, page, headers)

    server.routes["/whl/torch/"] = busy
    attempt()
    assert times[2] - times[1] >= 1
    server.routes["/whl/torch/"] = lambda handler: handler.reply(429, headers={"Retry-After": 7200})
    assert "answered 429, and asks to wait 7200 s" in attempt(status=2).stderr


@pytest.mark.parametrize("location", ["http://[127.0.0.1/x", "file:///index.html", "http://127.0.0.1:x/"])
def test_a_malformed_redirect_names_the_page(server, attempt, location):
    server.routes["/whl/torch/"] = lambda handler: handler.reply(302, headers={"Location": location})
    assert "/whl/torch/ redirects to something that is no web address" in attempt(status=2).stderr


def without_length(body):
    def reply(handler):
        handler.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + body)
        handler.close_connection = True

    return reply


def test_a_page_that_is_cut_anywhere_never_gives_the_older_set_quietly(server, attempt):
    page = server.routes["/whl/torch/"]
    second = page.index(b"<a", page.index(b"</a>"))
    packed = gzip.compress(page[:second] + b" " * 9000 + page[second:], 0)[:4000]
    replies = [
        *(page[:end] for end in (0, second + 1, second + 20, page.index(b">", second) + 5)),
        without_length(page[:second]),
        lambda handler: handler.reply(200, packed, {"Content-Encoding": "gzip"}),
        lambda handler: handler.reply(200, page, {"Content-Encoding": "gzip"}),
        b"Service Unavailable",
        b'{"meta": {"api-version": "1.0"}}',
    ]
    for reply in replies:
        server.routes["/whl/torch/"] = reply
        assert f"{server.url}/whl/torch/" in attempt("--retries", "0", status=2).stderr
    server.routes["/whl/torch/"] = page[:second]
    assert "warning[page-unclosed]" in attempt().stderr


def trickle(head, pieces, pause):
    def reply(handler):
        handler.wfile.write(head)
        for piece in pieces:
            handler.wfile.write(piece)
            time.sleep(pause)
        handler.close_connection = True

    return reply


@pytest.mark.parametrize(
    "head", [b"HTTP/1.1 200 OK\r\nX: ", b"HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\n"]
)
def test_a_trickle_times_out(server, attempt, head):
    server.routes["/whl/torch/"] = trickle(head, [b" "] * 600, 0.05)
    assert "timed out" in attempt("--timeout", "0.4", "--retries", "0", status=2).stderr


def test_a_long_download_that_moves_does_not(server, attempt):
    page = server.routes["/whl/torch/"]
    server.routes["/whl/torch/"] = trickle(b"HTTP/1.0 200 OK\r\n\r\n", [b" " * 4096] * 30 + [page], 0.1)
    assert "torch==2.9.1+cu128" in attempt("--timeout", "2", "--retries", "0").stdout
