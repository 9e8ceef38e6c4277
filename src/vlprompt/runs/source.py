"""The code behind a user's method, without comments, docstrings or layout, so that a change of it can be told."""

from __future__ import annotations

import ast
import inspect
import types
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

LIBRARIES = ("vlprompt", "torch", "numpy")  # beside a method that is installed with them
Scope = ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef


def source_of_class(cls: type, skipped: Collection[Path]) -> str:
    """Without a file, as in a notebook, the compiled functions stand for it."""
    path = Path(getattr(inspect.getmodule(cls), "__file__", None) or "")
    if path.suffix == ".py" and path.is_file() and (source := source_in(path, cls.__name__, [], skipped)):
        return source
    classes = [base for base in cls.__mro__ if base.__module__ == cls.__module__]
    members = [(name, value) for base in classes for name, value in vars(base).items() if name != "__doc__"]
    return "\n".join(f"{name} {shown}" for name, value in members if (shown := _compiled(value)))


def _compiled(value: object) -> str:
    code = getattr(getattr(value, "__func__", value), "__code__", value)
    if isinstance(code, types.CodeType):
        constants = [_compiled(each) for each in code.co_consts if each is not getattr(value, "__doc__", ...)]
        return f"{code.co_code.hex()} {code.co_names} {constants}"
    return repr(code) if isinstance(code, str | int | float | tuple | dict) else ""


def source_in(path: Path, name: str, roots: Sequence[Path], skipped: Collection[Path] = ()) -> str:
    """A class, and all that it uses of its own file and of the files that it imports from beside it or from `roots`."""
    tree = _parse(path)
    start = [s for s in tree.body if any(isinstance(n, ast.ClassDef) and n.name == name for n in ast.walk(s))]
    packages = [path.parent, *(folder.parent for folder in path.parents if (folder / "__init__.py").is_file())]
    trees, kept = {path: tree}, set[ast.stmt]()
    todo = [(path, statement) for statement in start]
    while todo:
        file, statement = todo.pop()
        if statement in kept:
            continue
        kept.add(statement)
        used = {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
        todo += [(file, other) for other in trees[file].body if {*used, "*"} & _bound(other)]
        for imported, member in _imports(statement, file, [*packages, *roots]):
            if imported not in skipped:
                body = trees.setdefault(imported, _parse(imported)).body
                todo += [(imported, other) for other in body if member in ("*", *_bound(other))]
    statements = (s for file in sorted(trees, key=lambda file: file.name) for s in trees[file].body if s in kept)
    return "".join(f"{ast.unparse(s)}\n" for s in statements)


def _parse(path: Path) -> ast.Module:
    tree = ast.parse(path.read_bytes())
    for node in ast.walk(tree):
        if isinstance(node, Scope) and ast.get_docstring(node, clean=False) is not None:
            node.body[:] = node.body[1:] or [ast.Pass()]
    # One name to an import, so that the names of other code in the file do not count.
    tree.body[:] = [single for statement in tree.body for single in _singly(statement)]
    return tree


def _singly(statement: ast.stmt) -> list[ast.stmt]:
    if isinstance(statement, ast.ImportFrom):
        return [ast.ImportFrom(statement.module, [name], statement.level) for name in statement.names]
    return [ast.Import([name]) for name in statement.names] if isinstance(statement, ast.Import) else [statement]


def _bound(statement: ast.stmt) -> set[str]:
    """The names that a statement at the top of a file gives a value."""
    if isinstance(statement, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
        return {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {(name.asname or name.name).partition(".")[0] for name in statement.names}
    if isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        return {node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)}
    if isinstance(statement, ast.If | ast.Try) and "__main__" not in ast.dump(statement):
        return {
            name for child in ast.iter_child_nodes(statement) if isinstance(child, ast.stmt) for name in _bound(child)
        }
    return set()


def _imports(statement: ast.stmt, file: Path, roots: Sequence[Path]) -> Iterator[tuple[Path, str]]:
    """The user's files that a statement imports from, each with the name that it takes, or "*"."""
    for node in ast.walk(statement):
        wanted: list[tuple[str, str]] = []
        folders = roots
        if isinstance(node, ast.Import):
            wanted = [(name.name, "*") for name in node.names]
        elif isinstance(node, ast.ImportFrom):
            module, folders = node.module or "", [file.parents[node.level - 1]] if node.level else roots
            wanted = [pair for name in node.names for pair in ((module, name.name), (f"{module}.{name.name}", "*"))]
        for module, member in wanted:
            places = (folder.joinpath(*module.split(".")) for folder in folders)
            files = (path for place in places for path in (place.with_name(f"{place.name}.py"), place / "__init__.py"))
            if module.partition(".")[0] not in LIBRARIES and (found := next(filter(Path.is_file, files), None)):
                yield found, member
