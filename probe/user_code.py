"""Code that a user names on the command line or in a study file, as `FILE.py:Name`."""

import ast
import hashlib
import importlib.util
import site
import sys
import sysconfig
import traceback
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from functools import cache, lru_cache
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import ModuleType
from typing import Any

from probe.errors import ProbeError, unknown

_LIBRARY_FOLDERS = {
    Path(folder).resolve()
    for folder in (
        *(sysconfig.get_path(kind) for kind in ("stdlib", "platstdlib", "purelib", "platlib")),
        *site.getsitepackages(),
        site.getusersitepackages(),
        str(Path(__file__).parent),
    )
}
_left_imported: set[str] = set()  # the modules of users' files that `load_object` has left in `sys.modules`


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


@cache
def is_library(file: str | Path) -> bool:
    """Whether a file belongs to Python, to an installed package or to probe."""
    return not _LIBRARY_FOLDERS.isdisjoint(Path(file).resolve().parents)


def code_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:16]


@lru_cache(maxsize=1024)
def imported_names(source: bytes) -> list[str]:
    """The dotted names in a file's import statements. Relative ones keep their leading dots."""
    names = []
    with suppress(SyntaxError, ValueError):  # which running it reports
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                package = "." * node.level + (f"{node.module}." if node.module else "")
                names += [package + alias.name for alias in node.names]
    return names


def program_files(paths: Iterable[Path], folder: Path) -> set[Path]:
    """Python files, with all that they import from `folder`. They are read, and not run."""
    found = set(paths)
    unread = list(found)
    while unread:
        path = unread.pop()
        for name in imported_names(path.read_bytes()):
            level = len(name) - len(name.lstrip("."))
            place = path.parents[min(level, len(path.parents)) - 1] if level else folder
            for part in name[level:].split("."):
                place /= part
                new = {one for one in (place.with_suffix(".py"), place / "__init__.py") if one.is_file()}
                unread += new - found
                found |= new
    return found


@contextmanager
def blaming(files: Collection[Path]) -> Iterator[None]:
    """Report an exception that passed through one of the user's `files` with their part of its traceback."""
    try:
        yield
    except (Exception, SystemExit) as error:
        report = traceback.TracebackException.from_exception(error)
        theirs = [i for i, frame in enumerate(report.stack) if Path(frame.filename) in files]
        if not theirs and not (files and isinstance(error, SyntaxError)):
            raise
        report.stack[:] = report.stack[theirs[0] :] if theirs else []
        did = "called sys.exit()" if isinstance(error, SystemExit) else "raised an exception"
        raise ProbeError(f"Your code {did}.\n{''.join(report.format()).rstrip()}") from error


def _places(module: object) -> list[str]:
    """Its file, or the folders of a package that has no `__init__.py`."""
    contents = getattr(module, "__dict__", {})  # a lazy module would answer `getattr` by importing
    with suppress(KeyError, TypeError):  # a package looks for its parent, which may be hidden
        return [contents["__file__"]] if contents.get("__file__") else list(contents.get("__path__", ()))
    return []


def _is_compiled(name: str) -> bool:
    """A process can load an extension module only once."""
    return any(place.endswith(tuple(EXTENSION_SUFFIXES)) for place in _places(sys.modules.get(name)))


class Program:
    """A user's file with an import path and modules of its own, which are in place only inside `with`.

    So two files may each import a `rules.py` from their own folders, and neither meets the caller's.

    Attributes:
        name: That of the file's module.
        modules: By name, the file's module and those of the user's that it has imported.
        neighbours: The names that it could import from its folder.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.modules: dict[str, ModuleType] = {}
        self.name = f"{path.stem}_{code_digest(path)}"
        self._search_path = [str(path.parent), *sys.path]  # as for a script
        self.neighbours = {one.stem for one in path.parent.iterdir() if one.suffix in ("", ".py")}
        self.neighbours -= {"__main__", "probe"}
        self._known: set[str] = set()
        self._namesakes: list[str] = []
        self._depth = 0
        self._main: ModuleType | None = None

    @property
    def files(self) -> set[Path]:
        """Those of its modules."""
        return {
            Path(place) for one in self.modules.values() for place in _places(one) if Path(place).is_file()
        }

    def __enter__(self) -> None:
        self._depth += 1
        if self._depth > 1:
            return
        if len(sys.modules) != len(self._known):
            self._known = set(sys.modules)
            self._namesakes = list(filter(self._is_namesake, self._known))
        self._hidden = {name: sys.modules.pop(name) for name in self._namesakes if name in sys.modules}
        sys.modules.update(self.modules)
        self._count = len(sys.modules)
        self._outer_path, sys.path = sys.path, self._search_path
        # Python would take cached bytecode for that of a file that was edited within the same second.
        self._outer_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if self._depth:
            return
        self._search_path, sys.path = sys.path, self._outer_path
        sys.dont_write_bytecode = self._outer_bytecode
        if len(sys.modules) != self._count:
            new = sys.modules.keys() - self._known.difference(self._namesakes)
            self.modules |= {name: sys.modules[name] for name in new if self._is_own(name)}
        for name in self.modules:
            sys.modules.pop(name, None)
        sys.modules.update(self._hidden)

    def _is_namesake(self, name: str) -> bool:
        """Whether a module that is already imported could be mistaken for one of this program's."""
        top = name.partition(".")[0]
        if top not in self.neighbours and top not in self.modules and top not in _left_imported:
            return False
        is_users = not all(map(is_library, _places(sys.modules.get(top))))
        return is_users and self._could_find(top) and not _is_compiled(name)

    def _could_find(self, top: str) -> bool:
        """A folder of data that has a package's name does not replace that package."""
        place = self.path.parent / top
        is_code = place.with_suffix(".py").is_file() or any(place.glob("*.py")) or any(place.glob("*/*.py"))
        return is_code or top in self.modules or top in _left_imported

    def _is_own(self, name: str) -> bool:
        top = name.partition(".")[0]
        if (top in self._known and top not in self._namesakes) or _is_compiled(name):
            return False
        folders = {self.path.parent, *(Path(one).resolve() for one in {*self._search_path} - {*sys.path})}
        places = [Path(place).resolve() for place in _places(sys.modules.get(top)) if not is_library(place)]
        return any(one.parents[one.name == "__init__.py"] in folders for one in places)

    def load(self, name: str) -> Any:
        """Run the file, if that has not been done, and return the named object."""
        if self._main is None:
            spec = importlib.util.spec_from_file_location(self.name, self.path)
            if spec is None:
                raise ProbeError(f"{self.path} is not a Python file: its name must end in .py.")
            importlib.invalidate_caches()
            module = importlib.util.module_from_spec(spec)
            with blaming([self.path]), redirect_stdout(sys.stderr), self:
                sys.modules[self.name] = module
                exec(compile(self.path.read_bytes(), self.path, "exec"), vars(module))
            self.modules[self.name] = self._main = module
        module = self._main
        if not hasattr(module, name):
            own = [key for key, value in vars(module).items() if _module_of(value) == module.__name__]
            raise unknown(f"name in {self.path.name}:", name, own)
        return getattr(module, name)

    def leave_imported(self) -> None:
        """Let its objects be used outside `with`: they may import a neighbour later, or be pickled."""
        _left_imported.update(name for name in self.modules if name not in sys.modules)
        sys.modules.update({name: self.modules[name] for name in _left_imported & self.modules.keys()})
        sys.path += [folder for folder in self._search_path if folder not in sys.path]


def _module_of(value: object) -> str:
    return getattr(getattr(value, "compute", value), "__module__", "")  # a metric holds its function


@cache
def _program(path: Path, digests: frozenset[tuple[Path, str]]) -> Program:
    return Program(path)


def load_object(reference: str) -> Any:
    """Run the file, once for each version of its code, and return the named object."""
    path, name = split_reference(reference)
    program = _program(path, frozenset((one, code_digest(one)) for one in program_files([path], path.parent)))
    found = program.load(name)
    program.leave_imported()
    return found
