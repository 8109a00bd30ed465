"""The manual's links lead somewhere, and its commands, study files and code are ones that probe takes."""

import ast
import inspect
import re
import shlex
import tomllib

import pytest
from guides import ROOT, blocks
from typer.main import get_command

import probe
from probe.cli import app
from probe.runs.study_file import read_study

PAGES = [
    page
    for pattern in ("*.md", "docs/**/*.md", "analysis/*/*.md", "benchmarks/*.md", "tests/*/*.md")
    for page in sorted(ROOT.glob(pattern))
]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def anchors(page):
    titles = re.findall(
        r"^#+ (.*)", re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL), re.MULTILINE
    )
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    """Each one's file and anchor."""
    for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text()):
        file, _, anchor = link.partition("#")
        yield (page.parent / file).resolve() if file else page, anchor


@each_page
def test_links(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target), target


def test_the_readme_leads_to_every_page():
    assert set(ROOT.glob("docs/**/*.md")) <= {target for target, _ in links(ROOT / "README.md")}


@each_page
def test_commands_in_blocks_parse(page):
    commands = get_command(app).commands
    for line in (line for block in blocks(page) for line in block.commands):
        program, *words = shlex.split(line, comments=True)
        assert program in ("probe", "make", "pip", "python", "source")
        if program == "probe" and words != ["--version"]:
            commands[words[0]].make_context(words[0], words[1:])


@each_page
def test_options_in_the_text_exist(page):
    commands = get_command(app).commands
    options = {
        name: {"--help"} | {one for option in command.params for one in option.opts + option.secondary_opts}
        for name, command in commands.items()
    }
    for name, rest in re.findall(r"`probe ([a-z]+)([^`]*)", page.read_text()):
        assert set(re.findall(r"(?<= )--[a-z-]+", rest)) <= options[name], name + rest
    assert set(re.findall(r"`(--[a-z-]+)", page.read_text())) <= set().union(*options.values())


@each_page
def test_targets_extras_and_scripts_exist(page):
    text = page.read_text()
    targets = re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"(?:^|`)make ([a-z-]+)(?:`|$|  )", text, re.MULTILINE)) <= set(targets)
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for named in re.findall(r'pip install "\.\[(.*?)\]"', text):
        assert set(named.split(",")) <= set(extras)
    for module in re.findall(r"python -m (benchmarks[. ][a-z_]+|analysis[a-z_.]+)", text):
        path = ROOT / re.sub("[. ]", "/", module)
        assert path.with_suffix(".py").exists() or (path / "__main__.py").exists(), module


@each_page
def test_python_calls_fit_the_api_and_study_files_are_valid(page, tmp_path):
    for block in blocks(page):
        if block.language == "toml":
            (tmp_path / "study.toml").write_text(block.text)
            read_study(tmp_path / "study.toml")
        if block.language != "python":
            continue
        for call in ast.walk(ast.parse(block.text)):
            if isinstance(call, ast.Call) and re.fullmatch(r"probe\.\w+", ast.unparse(call.func)):
                signature = inspect.signature(getattr(probe, call.func.attr))
                signature.bind(*call.args, **{keyword.arg: None for keyword in call.keywords})
