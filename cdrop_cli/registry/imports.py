"""The user's own files that a plugin imports, found by reading its source.

Nothing is run, so an import inside a function counts, and every process finds the same files whatever it has called.
"""

import ast
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from cdrop_cli.base.errors import InputError

_PACKAGE = Path(__file__).resolve().parent.parent
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()
NEVER_OWN = {"cdrop_cli", "torch", "__main__", *sys.stdlib_module_names}
"""Even where they are checkouts: none of them survives being imported twice."""


def is_library(path: Path) -> bool:
    """Whether a file belongs to Python, to cdrop or to an installed package, and so not to the user."""
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return installed or path.is_relative_to(_STANDARD_LIBRARY) or path.is_relative_to(_PACKAGE)


def _module_file(stem: Path) -> Path | None:
    return next((file for file in (stem / "__init__.py", stem.parent / f"{stem.name}.py") if file.is_file()), None)


def _nodes(node: ast.AST) -> Iterator[ast.AST]:
    """All but those that run only when the file is a script."""
    yield node
    children: Iterable[ast.AST] = ast.iter_child_nodes(node)
    if isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'":
        children = node.orelse
    for child in children:
        yield from _nodes(child)


def _named_in(file: Path) -> Iterator[tuple[int, str]]:
    """The leading dots and the dotted name of all that a file may import. Some names are those of attributes."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):  # importing it says what is wrong
        return
    for node in _nodes(tree):
        match node:
            case ast.Import(names):
                yield from ((0, alias.name) for alias in names)
            case ast.ImportFrom(module, names, level):
                yield from ((level, f"{module or ''}.{alias.name}") for alias in names)
            case ast.Call(
                ast.Name("import_module" | "__import__") | ast.Attribute(attr="import_module"),
                [ast.Constant(str(name)) | ast.JoinedStr([ast.Constant(str(name)), *_]), *_],
            ):
                yield len(name) - len(name.lstrip(".")), name


def file_among(folders: Sequence[Path], module: str) -> Path | None:
    """A module's file, if one of these folders has it. A process can hold only one module of each name."""
    files = [file for folder in folders if (file := _module_file(folder.joinpath(*module.split("."))))]
    if len(files) > 1:
        raise InputError(f"importing {module} could mean {files[0]} or {files[1]}; rename one of them")
    return files[0] if files else None


class Imports:
    """What `files` import, directly or not: from the `folders` of plugin files first, then from Python's path."""

    def __init__(self, files: Iterable[Path], folders: Sequence[Path] = ()) -> None:
        self._folders = folders
        self.files = list(files)
        """In the order that the source names them, which does not depend on where they are."""
        self.modules: set[str] = set()
        """Their dotted names, for those that are imported by one."""
        self.neighbours: dict[str, Path] = {}
        """The file of each top-level module that lies in one of the folders."""
        for file in self.files:  # it grows as it is read
            for level, dotted in _named_in(file):
                for found in self._files_of(file, level, [part for part in dotted.split(".") if part]):
                    if found not in self.files:
                        self.files.append(found)

    @property
    def packages(self) -> set[str]:
        return {module.partition(".")[0] for module in self.modules}

    def _files_of(self, importer: Path, level: int, parts: list[str]) -> Iterator[Path]:
        """Importing `a.b.c` runs `a` and `a.b` too."""
        if not parts:
            return
        stems = [importer.joinpath(*[".."] * level, parts[0]).resolve()] if level else self._stems(parts[0])
        for stem in stems:
            for depth in range(len(parts)):
                if file := _module_file(stem.joinpath(*parts[1 : depth + 1])):
                    if not level:
                        self.modules.add(".".join(parts[: depth + 1]))
                    yield file

    def _stems(self, name: str) -> list[Path]:
        """Where a top-level module is, without `.py`. A folder without `__init__.py` can be in several places."""
        if name in NEVER_OWN:
            return []
        if beside := file_among(self._folders, name):
            self.neighbours[name] = beside
            return [folder / name for folder in self._folders]
        with suppress(ImportError, ValueError):
            if spec := find_spec(name):
                places = spec.submodule_search_locations or [(spec.origin or name).removesuffix(".py")]
                return [stem for place in places if not is_library(stem := Path(place).resolve())]
        return []
