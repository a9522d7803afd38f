"""Runs a page in Chromium."""

import json
import os
import shutil
import subprocess

import pytest
from bs4 import BeautifulSoup

needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
ERROR_SCRIPT = "<script>const errors = []; onerror = (message) => errors.push(message);</script>"


def run_in_browser(path, script):
    """Run `script` after the page's own, and return the page and what it stored in `observed`."""
    script = f"""<script>
const observed = {{ errors }};
const find = (selector) => document.querySelector(selector);
{script}
document.body.dataset.observed = JSON.stringify(observed);
</script>"""
    html = path.read_text(encoding="utf-8").replace("<body>", f"<body>{ERROR_SCRIPT}")
    path.write_text(html.replace("</body>", f"{script}</body>"), encoding="utf-8")
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
        f"--user-data-dir={path.parent / 'profile'}",
    ]
    command = ["chromium", *flags, "--dump-dom", path.as_uri()]
    dump = subprocess.run(command, capture_output=True, check=True, timeout=180).stdout
    page = BeautifulSoup(dump, "html.parser")
    return page, json.loads(page.body["data-observed"])
