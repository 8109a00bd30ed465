"""Following a page of the manual, block by block, as a reader would."""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from versions import OLD_TORCH

ROOT = Path(__file__).parents[1]
_READERS = ("probe inspect", "probe compare", "probe measure", "probe study")


class Block(NamedTuple):
    """`needs` is the word in a comment above the block, where only `make test-WORD` can run it."""

    needs: str
    language: str
    text: str

    @property
    def commands(self):
        if self.language == "console":
            return re.findall(r"^\$ (.*)", self.text, re.MULTILINE)
        return self.text.splitlines() if self.language == "sh" else []


def blocks(page):
    found = re.findall(
        r"(?:<!-- (\w+) -->\n)?^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE
    )
    return [Block(*one) for one in found]


def follow(guide, also=""):
    """Save its files and run its commands, in the current folder. Returns all that they print."""
    Path("examples").symlink_to(ROOT / "examples")
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    printed = ""
    for block in blocks(ROOT / "docs/guides" / guide):
        if block.needs not in ("", also):
            continue
        if not block.commands:
            Path(re.match(r"# (\S+)\n", block.text)[1]).write_text(block.text)
        shown = ""
        for command in block.commands:
            if OLD_TORCH and command.startswith(_READERS):  # as the guides say
                command += " --trust"
            done = subprocess.run(
                command, shell=True, env=variables, capture_output=True, text=True, check=False, timeout=1800
            )
            assert done.returncode == 0, f"{command}\n{done.stderr}"
            shown += done.stderr + done.stdout
        printed += shown
        for header in re.findall(r"^(.*)\n─", block.text, re.MULTILINE):
            assert " ".join(header.split()) in " ".join(shown.split())
    return printed
