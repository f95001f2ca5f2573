"""Headless Chromium."""

import html
import json
import os
import re

from support.commands import run
from support.rigs import require


def dump_dom(url, profile):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync" + (" --no-sandbox" if os.geteuid() == 0 else "")
    return run(
        require("chromium"), *flags.split(), f"--user-data-dir={profile}", "--dump-dom", url, timeout=120
    ).stdout


def evaluate(page, expression):
    """The value of a JavaScript expression in a copy of the page, once that has loaded."""
    probe = f"onload = () => document.body.textContent = JSON.stringify({expression})"
    copy = page.with_name("probed.html")
    copy.write_text(f"{page.read_text()}<script>{probe}</script>")
    dom = dump_dom(copy.as_uri(), page.with_name("browser"))
    return json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))
