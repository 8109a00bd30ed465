"""Code that a user names on the command line or in a study file, as `FILE.py:Name`."""

import ast
import hashlib
import importlib.util
import sys
import traceback
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from probe.errors import ProbeError, unknown


def split_reference(reference: str) -> tuple[Path, str]:
    file, _, name = reference.rpartition(":")
    if not file or not name.isidentifier():
        raise ProbeError(
            f"Cannot read {reference!r}. Name the file and what is in it, as in my_file.py:Name."
        )
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise ProbeError(f"There is no file {file} to take {name} from.")
    return path, name


def code_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:16]


def _imported_neighbours(path: Path, folder: Path) -> Iterator[Path]:
    """The Python files in `folder` and its packages that `path` imports. It is read, and not run."""
    with suppress(SyntaxError, ValueError):  # which running it reports
        for node in ast.walk(ast.parse(path.read_bytes())):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom) and node.module:
                names = [node.module]
            for name in (name.partition(".")[0] for name in names):
                yield from folder.glob(f"{name}.py")
                yield from (folder / name).rglob("*.py") if (folder / name / "__init__.py").exists() else ()


def program_digest(path: Path) -> str:
    """Of a file, and of all the code beside it that it imports."""
    found, unread = {path}, [path]
    while unread:
        new = set(_imported_neighbours(unread.pop(), path.parent)) - found
        found, unread = found | new, [*unread, *new]
    digests = sorted(map(code_digest, found))
    return digests[0] if len(digests) == 1 else hashlib.sha256("".join(digests).encode()).hexdigest()[:16]


@contextmanager
def blaming(files: Collection[Path]) -> Iterator[None]:
    """Report an exception that passed through one of the user's `files` with their part of its traceback."""
    try:
        yield
    except Exception as error:
        report = traceback.TracebackException.from_exception(error)
        theirs = [i for i, frame in enumerate(report.stack) if Path(frame.filename) in files]
        if not theirs and not (files and isinstance(error, SyntaxError)):
            raise
        report.stack[:] = report.stack[theirs[0] :] if theirs else []
        raise ProbeError(f"Your code raised an exception.\n{''.join(report.format()).rstrip()}") from error


@cache
def _import(path: Path, digest: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"{path.stem}_{digest}", path)
    if spec is None:
        raise ProbeError(f"{path} is not a Python file: its name must end in .py.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))  # as for a script, so that it can import its neighbours
    with blaming([path]):
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _module_of(value: object) -> str:
    return getattr(getattr(value, "compute", value), "__module__", "")  # a metric holds its function


def load_object(reference: str) -> Any:
    """Run the file, once for each version of its text, and return the named object."""
    path, name = split_reference(reference)
    module = _import(path, code_digest(path))
    if not hasattr(module, name):
        own = [key for key, value in vars(module).items() if _module_of(value) == module.__name__]
        raise unknown(f"name in {path.name}:", name, own)
    return getattr(module, name)
