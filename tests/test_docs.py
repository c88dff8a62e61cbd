"""The manual's Python blocks run, as the cells of one notebook for each page, and its links lead somewhere.

A block that cannot run here, because it names another machine, is fenced as `text` or `console`.
"""

import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from textwrap import dedent

import pytest

from tests.kernels import Kernel
from tests.servers import serve

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def python_blocks(page):
    return [dedent(code) for _, language, code in FENCE.findall(page.read_text()) if language == "python"]


def case(page):
    heavy = any(re.search(r"^(import|from) (torch|ray)\b", block, re.MULTILINE) for block in python_blocks(page))
    return pytest.param(page, id=page.name, marks=[pytest.mark.slow] if heavy else [])


@pytest.mark.parametrize("page", [case(page) for page in PAGES if python_blocks(page)])
def test_a_page_s_code_runs(page, tmp_path):
    blocks = python_blocks(page)
    with ExitStack() as stack:
        if any(re.search(r'"lab"|connect lab\b', block) for block in blocks):  # the manual's name for a saved server
            server = stack.enter_context(serve(cwd=tmp_path))
            login = [sys.executable, "-m", "nbray", "login", server.url, "--name", "lab"]
            subprocess.run(login, input=server.token, text=True, check=True)
        kernel = stack.enter_context(Kernel())
        for block in blocks:
            result = kernel.run(block)
            assert result.ok, f"{block}\n{result.traceback if result.error else result}"
        # A job's error is raised only when someone waits for it.
        if any("--bg" in block for block in blocks):
            kernel.check("%nbray wait")


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_s_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []
