"""Config files. One may name another as its `_BASE_`, and then holds only the differences."""

from __future__ import annotations

import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import yaml

from vlprompt import plugins
from vlprompt.config.merging import flatten, nest
from vlprompt.config.quirks import canonical
from vlprompt.config.schema import Settings
from vlprompt.errors import require, unknown
from vlprompt.files import read_text, read_yaml, user_path

BASE = "_BASE_"


def shipped(folder: str) -> Path:
    """Where "configs" or "scripts" is installed."""
    return Path(import_module(f"vlprompt.{folder}").__path__[0])


def find_config(name: str) -> Path:
    """The user's file. A path under configs/ that is not here means the shipped or an included one."""
    path, tops = user_path(name), [*plugins.included, shipped("configs").parent]
    if path.exists():
        return path
    files = {file.relative_to(top).as_posix(): file for top in tops for file in top.glob("configs/*/**/*.yaml")}
    if Path(name).as_posix() in files:
        return files[Path(name).as_posix()]
    raise unknown("config file", name, [*files, *map(str, Path(name).parent.glob("*.yaml"))])


def lineage(path: Path) -> dict[Path, Settings]:
    """The file and its bases with their own settings, the last base first."""
    found: dict[Path, Settings] = {}
    while True:
        require(path not in found, f"{path} is its own {BASE}.")
        tree = read_yaml(path)
        require(isinstance(tree, dict), f"{path} is empty or not a config: it should hold keys such as `OPTIM:`.")
        base = tree.pop(BASE, None)
        found = {path: flatten(tree), **found}
        if base is None:
            return found
        path = _base_of(path, str(base))


def _base_of(path: Path, base: str) -> Path:
    """The file beside it. A shipped recipe that was copied elsewhere goes on naming the shipped base."""
    if (beside := user_path(path.parent / base)).is_file():
        return beside
    own = shipped("configs") / "trainers" / path.parent.name
    tail = Path(*(part for part in Path(base).parts if part != ".."))
    places = [own / base, shipped("configs") / tail] if not Path(base).is_absolute() else []
    if found := next((user_path(place) for place in places if user_path(place).is_file()), None):
        return found
    require(
        base.startswith("configs/"),
        f"{path} has the {BASE} {base}, which is not beside it. `vlprompt configs DIR` writes whole recipes.",
    )
    return find_config(base)


def read_config(path: Path) -> Settings:
    """The settings as they are written, not yet checked or converted."""
    layers = lineage(path).values()
    return dict({canonical(key): (key, value) for layer in layers for key, value in layer.items()}.values())


def whole_text(path: Path) -> str:
    """The file with its bases written into it, which is what a host's yacs can read. Values keep their comments."""
    written: dict[str, tuple[str, str]] = {}
    for file in lineage(path):
        text = read_text(file)
        written |= {canonical(key): (key, value) for key, value in _as_written(yaml.compose(text), text, "")}
    del written[BASE]
    head = re.match(r"(#.*\n)*", read_text(path))
    blocks = (_indented({name: node}, "") for name, node in nest(dict(written.values())).items())
    return (head[0] if head else "") + "".join("\n" + "".join(block) for block in blocks)


def _as_written(node: Any, text: str, prefix: str) -> Iterator[tuple[str, str]]:
    for name, value in node.value:
        if isinstance(value, yaml.MappingNode):
            yield from _as_written(value, text, f"{prefix}{name.value}.")
        elif value.start_mark.line == value.end_mark.line:
            comment = re.match(r" +#.*", text[value.end_mark.index :])
            yield prefix + name.value, text[value.start_mark.index : value.end_mark.index] + (comment or [""])[0]
        else:
            loaded = yaml.safe_load(yaml.serialize(value))
            yield prefix + name.value, yaml.safe_dump([loaded], default_flow_style=True, width=1 << 30).strip()[1:-1]


def _indented(tree: Settings, indent: str) -> Iterator[str]:
    for name, value in tree.items():
        if isinstance(value, dict):
            yield f"{indent}{name}:\n"
            yield from _indented(value, indent + "  ")
        else:
            yield f"{indent}{name}: {value}\n"


def standalone(path: Path) -> str:
    """The text of a file that needs no other."""
    return whole_text(path) if len(lineage(path)) > 1 else read_text(path)
