"""A loopback server that behaves like a bucket, and the layouts in which vendors publish on one."""

import base64
import hashlib
import html
import json
import re
import ssl
import threading
import zipfile
from collections import defaultdict
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote_plus

import pytest
from packaging.utils import canonicalize_name


@dataclass
class Hit:
    path: str
    authorization: str | None
    sent: int = 0


class Server(ThreadingHTTPServer):
    """Serves `routes` (bytes, a file, or a function of the handler), and then the files of `folder`."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, folder=None, *, absent=403, ranges=True, login=None, certificate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.folder, self.absent, self.ranges, self.login = folder, absent, ranges, login
        self.routes = {}
        self.hits = []
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, request, client_address):
        """Clients hang up once they have seen the headers."""

    def publish(
        self,
        wheelhouse,
        prefix="/whl",
        *,
        layout="structured",
        hashes=False,
        sidecars=False,
        files_on=None,
        attributes=None,
    ):
        """Returns the index's URL. `attributes` maps a part of a file name to more HTML attributes."""
        pages = defaultdict(list)
        for path in sorted(each for each in Path(wheelhouse).iterdir() if each.is_file()):
            project = canonicalize_name(re.split(r"-(?=\d)", path.name)[0])
            home, href = {
                "structured": (f"{prefix}/{project}/", ""),
                "legacy": (f"{prefix}/", "../"),
                "pytorch": (f"{prefix}/", f"{files_on.url if files_on else ''}{prefix}/"),
                "flat": (f"{prefix}/", "./"),
            }[layout]
            routes = (files_on or self).routes
            routes[home + path.name] = path
            href += quote(path.name)
            href += f"#sha256={hashlib.sha256(path.read_bytes()).hexdigest()}" if hashes else ""
            more = "".join(f" {text}" for part, text in (attributes or {}).items() if part in path.name)
            if sidecars and path.suffix == ".whl":
                with zipfile.ZipFile(path) as archive:
                    data = archive.read(
                        next(name for name in archive.namelist() if name.endswith("/METADATA"))
                    )
                routes[f"{home}{path.name}.metadata"] = data
                digest = hashlib.sha256(data).hexdigest()
                more += f' data-dist-info-metadata="sha256={digest}" data-core-metadata="sha256={digest}"'
            page = f"{prefix}/" if layout == "flat" else f"{prefix}/{project}/"
            pages[page].append(f'<a href="{href}"{more}>{html.escape(path.name)}</a><br/>')
        names = [page.split("/")[-2] for page in pages]
        pages.setdefault(f"{prefix}/", [f'<a href="{name}/">{name}</a>' for name in names])
        for page, links in pages.items():
            self.routes[page] = "\n".join(["<!DOCTYPE html><html><body>", *links, "</body></html>"]).encode()
        return f"{self.url}{prefix}/"

    def sent(self, ending):
        return sum(hit.sent for hit in self.hits if hit.path.endswith(ending))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server = self.server
        # As on S3, a literal + is a space.
        path = unquote_plus(self.path.partition("?")[0])
        self.hit = Hit(path, self.headers["Authorization"])
        server.hits.append(self.hit)
        if (
            server.login
            and self.hit.authorization != "Basic " + base64.b64encode(server.login.encode()).decode()
        ):
            return self.reply(401, headers={"WWW-Authenticate": "Basic"})
        target = server.routes.get(path)
        if target is None and server.folder:
            target = Path(server.folder, path.lstrip("/"), "index.html" if path.endswith("/") else "")
        if callable(target):
            return target(self)
        if target is None or (isinstance(target, Path) and not target.is_file()):
            return self.reply(server.absent)
        return self.serve(target)

    do_HEAD = do_GET

    def serve(self, target):
        size = target.stat().st_size if isinstance(target, Path) else len(target)
        kinds = {"/": "text/html", ".html": "text/html", ".json": "application/json"}
        kind = next(
            (kind for ending, kind in kinds.items() if self.hit.path.endswith(ending)), "binary/octet-stream"
        )
        status, start, end, headers = 200, 0, size, {"Content-Type": kind}
        if self.server.ranges:
            headers["Accept-Ranges"] = "bytes"
            if asked := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
                status, start, end = 206, int(asked[1]), min(int(asked[2] or size) + 1, size)
                headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
        if isinstance(target, Path):
            with target.open("rb") as file:
                file.seek(start)
                return self.reply(status, file.read(end - start), headers)
        return self.reply(status, target[start:end], headers)

    def reply(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.hit.sent = len(body)
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def serve():
    """Starts servers, and stops them after the test."""
    started = []

    def start(*arguments, **options):
        started.append(Server(*arguments, **options))
        return started[-1]

    yield start
    for server in started:
        server.shutdown()
        server.server_close()


def listed(site, project):
    """The files on a project's page of a site that felloe published."""
    path = site / project / "index.json"
    return {each["filename"]: each for each in json.loads(path.read_text())["files"]} if path.exists() else {}


def stored(site):
    return sorted(path.name for path in site.glob("files/*/*") if not path.name.endswith(".metadata"))


def snapshot(site):
    files = (path for path in site.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}
