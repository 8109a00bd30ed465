"""Prints pip constraints that hold every library at the oldest release which pyproject.toml allows."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = [one for name, extra in project["optional-dependencies"].items() if name != "dev" for one in extra]
for name, floor in re.findall(r"([\w-]+)>=([\d.]+)", " ".join(project["dependencies"] + extras)):
    # conda-forge numbers its builds of PyTorch as post-releases.
    print(f"torch=={floor}.0.*" if name == "torch" else f"{name}=={floor}")
