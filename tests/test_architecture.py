"""The rooms of docs/architecture.md."""

import ast
import re
from collections import defaultdict
from graphlib import TopologicalSorter

from support import ALL_METHODS, REPOSITORY, python

SOURCE = REPOSITORY / "src/vlprompt"
# Each may import from those before it.
ROOMS = [
    *("errors", "files", "pickles", "plugins", "config", "backbone", "data", "runs", "engine", "predict", "report"),
    *("sweeps", "export", "dassl", "testing", "api", "trainers", "fitting", "demo", "cli", "__main__"),
]
MODULES = {
    ".".join(p.relative_to(SOURCE).with_suffix("").parts): p for p in SOURCE.rglob("*.py") if p.stem != "__init__"
}


def imports(nodes):
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "vlprompt":
            module = node.module.removeprefix("vlprompt").lstrip(".")
            inner = (f"{module}.{alias.name}".lstrip(".") for alias in node.names)
            yield from filter(None, (name if name in MODULES else module for name in inner))


def test_imports_run_one_way():
    trees = {name: ast.parse(path.read_bytes()) for name, path in MODULES.items()}
    upward = [
        (name, other)
        for name, tree in trees.items()
        for other in imports(ast.walk(tree))
        if ROOMS.index(other.split(".")[0]) > ROOMS.index(name.split(".")[0])
    ]
    assert not upward
    TopologicalSorter({name: [*imports(tree.body)] for name, tree in trees.items()}).prepare()  # raises at a cycle


def test_no_two_types_have_one_name():
    places = defaultdict(list)
    for name, path in MODULES.items():
        for found in re.findall(r"^(?:class )?([A-Z][a-z]\w+)(?:[(:]| = )", path.read_text(encoding="utf-8"), re.M):
            places[found].append(name)
    assert not {name: where for name, where in places.items() if len(where) > 1}


def test_the_engine_names_no_method():
    for name, path in MODULES.items():
        if name.startswith(("backbone", "engine", "data")):
            strings = {node.value for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.Constant)}
            assert strings.isdisjoint(ALL_METHODS), name


def test_help_and_reports_start_without_torch():
    python("-c", "import sys, vlprompt.cli, vlprompt.report.command; sys.exit('torch' in sys.modules)")
