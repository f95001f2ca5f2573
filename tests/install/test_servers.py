"""Servers that are slow, wrong or private."""

import gzip
import json
import resource
import socket
import threading

import pytest

from felloe.repository.pages import MOST_LINKS
from support.commands import felloe, run
from support.environments import limited
from support.rigs import require
from support.sysroots import put
from support.torch_builds import NATIVE, rocm_set, torch, trio, wheel

TORCH = f"torch-2.9.1+cu128-{NATIVE}.whl"
PASSWORD = "p@ss/word-1"
LOGIN = "builder:p%40ss%2Fword-1"


@pytest.fixture
def server(serve, house):
    torch(house, "2.9.1+cu128")
    server = serve()
    server.publish(house)
    return server


@pytest.fixture
def attempt(install, server):
    def call(*words, status=0, url=None):
        return install("torch", "--index-url", url or f"{server.url}/whl", "--dry-run", *words, status=status)

    return call


def test_metadata_is_read_by_range_from_a_large_wheel(serve, install, house):
    files = {
        "torch/lib/libtorch.so": bytes(24 << 20),
        **{f"torch/include/header{n}.h": "" for n in range(4000)},
    }
    wheel(house, "torch", "2.9.1+cu128", tag=NATIVE, files=files, requires=["triton==3.5.1"])
    wheel(house, "triton", "3.5.1")
    for ranges in (True, False):
        server = serve(ranges=ranges)
        outcome = install("torch", "--index-url", server.publish(house), "--dry-run")
        assert "triton==3.5.1" in outcome.stdout
        assert (server.sent(TORCH) < 1 << 20) == ranges == ("no-ranges" not in outcome.stderr)


def test_a_sidecar_spares_the_wheel(server, attempt, house):
    server.publish(house, sidecars=True)
    attempt()
    assert (server.sent(".whl"), server.sent(".metadata") > 0) == (0, True)


@pytest.mark.parametrize("content", [None, b"Name: torch\nVersion: 2.9.1+cu128\nRequires-Dist: triton\n"])
def test_a_missing_or_altered_sidecar_is_passed_by(server, attempt, house, content):
    server.publish(house, sidecars=True)
    server.routes[f"/whl/torch/{TORCH}.metadata"] = content
    outcome = attempt()
    assert "sidecar-broken" in outcome.stderr
    assert "triton" not in outcome.stdout


@pytest.mark.parametrize("content", [None, b"", b"<html>Access denied</html>"])
def test_a_broken_wheel_costs_only_its_own_set(server, attempt, house, content):
    torch(house, "2.8.0+cu128")
    server.publish(house)
    server.routes[f"/whl/torch/{TORCH}"] = content
    outcome = attempt()
    assert "torch==2.8.0+cu128" in outcome.stdout
    assert "warning[file-damaged]: torch 2.9.1+cu128 is passed over" in outcome.stderr


def test_pages_are_parsed_as_html(server, attempt):
    server.routes[f"/torch-nightly/{TORCH}"] = server.routes.pop(f"/whl/torch/{TORCH}")
    server.routes["/whl/torch/"] = f"""
        <!-- <a href="torch-9.0%2Bcu128-{NATIVE}.whl">old</a> -->
        <a href="functorch-9.0%2Bcu128-{NATIVE}.whl">functorch</a>
        <a href="javascript:void(0)">up</a> <a name=x>
        <A HREF='/torch-nightly/torch-2.9.1&#37;2Bcu128-{NATIVE}.whl'>torch-2.9.1&#43;cu128</A>
    """.encode()
    assert "torch==2.9.1+cu128" in attempt().stdout


def test_links_are_relative_to_where_redirects_end(server, attempt):
    server.routes["/old/torch/"] = lambda handler: handler.reply(301, headers={"Location": "/moved/away/"})
    server.routes["/moved/away/"] = lambda handler: handler.reply(
        302, headers={"Location": "../../whl/torch/"}
    )
    assert "torch==2.9.1+cu128" in attempt(url=f"{server.url}/old").stdout


def json_page(server, **more):
    files = [{"filename": TORCH, "url": TORCH.replace("+", "%2B"), "hashes": {}, "unknown": 1}]
    body = gzip.compress(
        json.dumps({"meta": {"api-version": "1.4"}, "name": "torch", "files": files} | more).encode()
    )
    headers = {"Content-Type": "application/vnd.pypi.simple.v1+json", "Content-Encoding": "gzip"}
    server.routes["/whl/torch/"] = lambda handler: handler.reply(200, body, headers)


@pytest.mark.parametrize(
    ("more", "status", "message"),
    [
        ({"meta": {"api-version": "1.9"}}, 0, "newer index format"),
        ({"meta": {"api-version": "2.0"}}, 2, "version 2 of the index format"),
        (
            {"project-status": {"status": "archived", "reason": "moved"}},
            0,
            "torch is archived on this index: moved",
        ),
        ({"meta": {"api-version": "1.4", "project-status": "quarantined"}}, 2, "torch is quarantined"),
        ({"files": 7}, 2, "is not a page of a package index"),
    ],
)
def test_the_json_form(server, attempt, more, status, message):
    json_page(server, **more)
    assert message in attempt(status=status).stderr


def test_a_sign_in_page_is_called_one(server, attempt):
    server.routes["/whl/torch/"] = b'<form method="post"><input type="password"></form>'
    assert "sign-in page" in attempt(status=2).stderr
    server.routes["/whl/torch/"] = lambda handler: handler.reply(302, headers={"Location": "/sso?next=x"})
    server.routes["/sso"] = b"<html><script>signIn()</script></html>"
    assert "sign-in page" in attempt(status=2).stderr


def test_passing_faults_are_retried(server, attempt):
    page = server.routes["/whl/torch/"]

    def cut_short(handler):
        handler.reply(200, page[:20], {"Content-Length": len(page)})
        handler.close_connection = True

    replies = [lambda handler: handler.reply(503), cut_short, lambda handler: handler.serve(page)]
    server.routes["/whl/torch/"] = lambda handler: replies.pop(0)(handler)
    assert "torch==2.9.1+cu128" in attempt().stdout
    assert replies == []


def test_a_lasting_fault_is_not_taken_for_a_missing_project(server, attempt):
    server.routes["/whl/torch/"] = lambda handler: handler.reply(503)
    assert "/whl/torch/ answered 503" in attempt("--retries", "1", status=2).stderr
    assert len(server.hits) == 2


def test_a_silent_server_a_loop_and_a_closed_port(server, attempt):
    released = threading.Event()
    server.routes["/whl/torch/"] = lambda handler: released.wait(60)
    assert "timed out" in attempt("--timeout", "0.2", "--retries", "0", status=2).stderr
    released.set()
    server.routes["/whl/torch/"] = lambda handler: handler.reply(302, headers={"Location": "/whl/torch/"})
    assert "too many redirects" in attempt(status=2).stderr
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/"
        assert "Connection refused" in attempt("--retries", "0", url=url, status=2).stderr


def test_a_page_that_inflates_past_the_limit_is_refused_in_bounded_memory(server, env, machine):
    # Two gibibytes, as one gzip member after another.
    body = gzip.compress(bytes(16 << 20)) * 128
    server.routes["/whl/torch/"] = lambda handler: handler.reply(200, body, {"Content-Encoding": "gzip"})
    words = ["install", "--python", env.python, "--sysroot", machine, "--index-url", f"{server.url}/whl"]
    error = felloe(*words, status=2, preexec_fn=limited(resource.RLIMIT_AS, 500 << 20), timeout=60).stderr
    assert "larger than the limit of 64 MiB" in error


def test_a_general_index_need_not_list_its_projects_to_lack_one(server, attempt, serve, house):
    torch(house, "2.9.1+cu128", requires=["helper"])
    wheel(house, "helper", "1.0")
    server.publish(house)
    general = serve(absent=404)
    general.routes["/"] = b"".join(b'<a href="p%d/">p</a>' % number for number in range(MOST_LINKS + 1))
    assert attempt("--extra-index-url", general.url).stderr == ""
    assert "/torch/ answered 404" in attempt(url=general.url, status=2).stderr


def test_a_long_flat_page_is_read_to_its_end(server, attempt, house):
    server.publish(house, "/flat", layout="flat")
    filler = b'<a href="other-1.0-py3-none-any.whl">other</a><!-- %s -->' % (b"x" * (3 << 20))
    server.routes["/flat/"] = filler + server.routes["/flat/"]
    assert "torch==2.9.1+cu128" in attempt(url=f"{server.url}/flat").stdout


def test_a_search_box_is_no_sign_in_page(server, install):
    server.routes["/whl/"] += b'<form><input name="query"></form>'
    error = install("toch", "--index-url", f"{server.url}/whl", "--dry-run", status=2).stderr
    assert "did you mean 'torch'" in error


@pytest.mark.parametrize(("installer", "variable"), [("pip", "PIP_CERT"), ("uv", "SSL_CERT_FILE")])
def test_the_installers_variable_makes_felloe_trust_a_private_authority(
    serve, install, house, env, tmp_path, monkeypatch, installer, variable
):
    request = [require("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"]
    run(
        *request,
        "-subj",
        "/CN=authority",
        "-keyout",
        "ca.key",
        "-out",
        "ca.pem",
        "-addext",
        "keyUsage=keyCertSign",
    )
    leaf = "-subj /CN=index -CA ca.pem -CAkey ca.key -keyout index.key -out index.pem"
    run(
        *request,
        *leaf.split(),
        "-addext",
        "subjectAltName=IP:127.0.0.1",
        "-addext",
        "basicConstraints=CA:FALSE",
    )
    for name in ("PIP_CERT", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"):
        monkeypatch.delenv(name, raising=False)
    trio(house, "cpu")
    url = serve(certificate=(tmp_path / "index.pem", tmp_path / "index.key")).publish(house)
    words = ["--index-url", url, "--installer", installer, "--skip-verify"]
    # The server makes one handshake at a time, and a retry would hide a stall.
    words += ["--retries", "0"]
    assert "certificate authority in SSL_CERT_FILE" in install(*words, status=2).stderr
    monkeypatch.setenv(variable, "ca.pem")
    install(*words)
    assert env.versions()["torch"] == "2.9.1+cpu"


def test_a_server_cannot_point_at_local_files(server, attempt, house):
    server.routes["/whl/torch/"] = f'<a href="{(house / TORCH).as_uri()}">x</a>'.encode()
    assert "links to a local file" in attempt(status=2).stderr


def test_a_proxy_is_used(server, attempt, serve, monkeypatch):
    proxy = serve()
    proxy.routes = {server.url + path: target for path, target in server.routes.items()}
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.setenv("http_proxy", proxy.url)
    assert "torch==2.9.1+cu128" in attempt().stdout
    assert server.hits == []


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize("layout", ["structured", "pytorch", "redirected"])
def test_credentials_reach_their_own_server_and_nothing_else(
    serve, install, house, env, tmp_path, installer, layout
):
    trio(house, "cu128", cuda="12.8", requires=["filelock"])
    wheel(house, "filelock", "3.0")
    private, mirror = serve(login=f"builder:{PASSWORD}"), serve()
    url = private.publish(
        house,
        layout="structured" if layout == "structured" else "pytorch",
        files_on=mirror if layout == "pytorch" else None,
    )
    for path in [path for path in private.routes if path.endswith(".whl")] if layout == "redirected" else ():
        mirror.routes[path] = private.routes[path]
        private.routes[path] = lambda handler: handler.reply(
            302, headers={"Location": mirror.url + handler.path}
        )
    outcome = install(
        "--index-url",
        url.replace("://", f"://{LOGIN}@"),
        "--installer",
        installer,
        "--lock",
        "pylock.toml",
        "--json",
    )
    assert env.versions()["filelock"] == "3.0"
    assert bool(mirror.hits) == (layout != "structured")
    assert not any(hit.authorization for hit in mirror.hits)
    written = [path.read_text() for path in (tmp_path / "pylock.toml", *env.site.glob("*.dist-info/*.json"))]
    assert "word-1" not in "".join([outcome.stdout, outcome.stderr, *written])


@pytest.mark.parametrize(
    "address",
    [
        f"http://{LOGIN}@HOST/none",
        "http://word-1@HOST/none",
        "http://HOST/none?token=word-1",
        "http://builder:9/word-1@HOST/",
        "http://builder:word-1#@HOST/",
        "builder:word-1@HOST/whl",
        "ftp://builder:word-1@HOST/",
    ],
)
def test_credentials_are_in_no_error(server, attempt, address):
    outcome = attempt("--json", url=address.replace("HOST", server.url.partition("//")[2]), status=2)
    assert "word-1" not in outcome.stdout + outcome.stderr


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_credentials_are_not_in_an_installers_error(serve, install, house, installer):
    rocm_set(house, "7.12.0")
    server = serve(login=f"builder:{PASSWORD}")
    url = server.publish(house, sidecars=True)
    del server.routes[f"/whl/torchaudio/torchaudio-2.9.1+rocm7.12.0-{NATIVE}.whl"]
    error = install(
        "--index-url", url.replace("://", f"://{LOGIN}@"), "--installer", installer, status=2
    ).stderr
    assert "403" in error
    assert "word-1" not in error


def test_credentials_are_asked_for_and_may_be_in_netrc(server, attempt, tmp_path, monkeypatch):
    server.login = "builder:secret"
    monkeypatch.setenv("NETRC", str(put(tmp_path, "netrc", "default login builder password secret\n")))
    assert "wants credentials" in attempt(status=2).stderr
    put(tmp_path, "netrc", "machine 127.0.0.1 login builder password secret\n")
    assert "torch==2.9.1+cu128" in attempt().stdout
