"""The manual's links lead somewhere, and its commands have the options that it gives them."""

import re
from pathlib import Path

import pytest
from typer.main import get_command

from probe.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("analysis/*/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@each_page
def test_links(page):
    for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text()):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@each_page
def test_commands_and_their_options(page):
    commands = get_command(app).commands
    for name, rest in re.findall(r"(?:^|\$ |`)probe ([a-z]+)([^`#\n]*)", page.read_text(), re.MULTILINE):
        known = {"--help"} | {
            one for option in commands[name].params for one in option.opts + option.secondary_opts
        }
        assert set(re.findall(r"(?<= )--[a-z-]+", rest)) <= known, name + rest
