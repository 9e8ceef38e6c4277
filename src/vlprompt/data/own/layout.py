"""Working out how a folder of the user's images is to be read, and saying what was passed over."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from vlprompt.data.dataset import Options, class_key
from vlprompt.data.own.folders import Doubt, read_folders
from vlprompt.data.own.tables import NoLabels, agrees, read_tables
from vlprompt.data.own.tree import ByClass, Reading, Tree, composed, with_test
from vlprompt.data.split_file import class_names, read_rows
from vlprompt.errors import Refusal, require, some
from vlprompt.files import user_path

TABLES = (".csv", ".tsv")
CHOICES = ("classes", "splits", "tables")


def read_layout(root: Path, options: Options) -> tuple[Reading, list[str]]:
    """The reading, with each class under one name and the classes in `order`, and remarks for the user."""
    tree = Tree.of(root)
    require(tree.images, f"There are no images in {root}.{_kinds(tree.others)}")
    reading = _choose(tree, options)
    require(
        not options.label_column or any(not file.endswith(".json") for file in reading.files),
        f"DATASET.LABEL_COLUMN is set, but the classes of {root} come from {reading.title}.",
    )
    require(reading.parts.get("train"), f"{root} has no training images in {reading.title}.")
    return _with_one_name_each(reading, root), list(_passed_over(tree, reading))


def _choose(tree: Tree, options: Options) -> Reading:
    choice, column = options.layout, options.label_column
    if choice and choice not in CHOICES:
        path = next((path for path in (tree.path / choice, user_path(choice)) if path.is_file()), None)
        require(path, f"DATASET.LAYOUT {choice!r} is neither a file nor one of {', '.join(CHOICES)}.")
        assert path
        found = _from_split_file(tree, path) if path.suffix == ".json" else read_tables(tree, [path], column)
        require(found, f"{path} names none of the images in {tree.path}.")
    elif choice == "tables" or column:
        found = read_tables(tree, _files(tree, *TABLES) or _files(tree, ".txt"), column)
    else:
        found = read_folders(tree, choice) if choice else _work_out(tree)
    if found is None:
        raise Refusal(
            f"Cannot tell the classes of the {len(tree.images):,} images in {tree.path}. It needs a folder for each "
            "of two or more classes, a CSV table of file names and labels, or a split file in CoOp's format."
        )
    return found


def _files(tree: Tree, *suffixes: str) -> list[Path]:
    """Those that may describe the dataset. A competition's sample of answers does not."""
    paths = [Path(path) for path in tree.others if path.lower().endswith(suffixes)]
    return [path for path in paths if "submission" not in path.name.lower() and path.parent.name != "split_fewshot"]


def _work_out(tree: Tree) -> Reading | None:
    if split_files := [path for path in _files(tree, ".json") if "split" in path.name.lower()]:
        require(
            len(split_files) == 1, f"There are several split files: {some(split_files)}. Name one as DATASET.LAYOUT."
        )
        return _from_split_file(tree, split_files[0])
    try:
        folders = read_folders(tree, "")
    except Doubt:
        if table := read_tables(tree, _files(tree, *TABLES), ""):
            return table
        raise
    if folders is None:
        return read_tables(tree, _files(tree, *TABLES), "") or read_tables(tree, _files(tree, ".txt"), "")
    by_folders = f"To read {folders.title}, set DATASET.LAYOUT {folders.choice or 'classes'}."
    try:
        table = read_tables(tree, _files(tree, *TABLES), "")
    except NoLabels:
        return folders
    except Refusal as refusal:
        raise Refusal(f"{refusal} {by_folders}") from None
    if table and not agrees(table, folders):
        raise Refusal(
            f"In {tree.path}, the folders ({_summary(folders)}) and {table.title} ({_summary(table)}) disagree. "
            f"{by_folders} To read the labels, set DATASET.LAYOUT {table.choice}."
        )
    return folders


def _summary(reading: Reading) -> str:
    return f"{some(sorted(reading.parts.get('train', {})), 3)}, in {' and '.join(reading.parts)}"


def _from_split_file(tree: Tree, path: Path) -> Reading:
    rows = read_rows(path)
    names, listed = class_names(rows, path), [row.path for part in rows.values() for row in part]
    _require_distinct(names, path)
    # The file does not say which folder its paths start from.
    ending = os.sep + os.path.normpath(listed[0])
    bases = [image.removesuffix(ending) for image in tree.images if composed(image).endswith(composed(ending))]
    bases = [""] if os.path.isabs(listed[0]) else bases
    require(bases, f"{path} lists {listed[0]}, which is nowhere under {tree.path}.")
    require(len(bases) == 1, f"The paths in {path} may start from any of {some(bases)}. Leave one under the root.")
    parts: dict[str, ByClass] = defaultdict(dict)
    for split, part in rows.items():
        for row in part:
            image = os.path.normpath(os.path.join(bases[0], row.path))
            parts[split].setdefault(names[row.label], []).append(image)
    return Reading(f"the split file {path.name}", str(path), with_test(parts), [str(path)], names)


def _require_distinct(names: list[str], place: Path) -> None:
    first: dict[str, int] = {}
    for number, name in enumerate(names):
        twin = first.setdefault(class_key(name), number)
        both = [names[twin], name]
        shown = map(ascii if composed(both[0]) == composed(name) else repr, both)
        require(
            twin == number,
            f"CLIP reads the classes {' and '.join(shown)} of {place} as one name. Merge them or rename one.",
        )


def _with_one_name_each(reading: Reading, root: Path) -> Reading:
    for classes in reading.parts.values():
        _require_distinct([*classes], root)
    names = {class_key(name): composed(name) for name in reading.parts["train"]}
    for split, classes in reading.parts.items():
        unseen = [name for name in classes if class_key(name) not in names]
        require(not unseen, f"The {split} set of {root} has classes without training images: {some(unseen)}.")
    # A split file's own order decides which shots are drawn.
    arranged = dict if reading.order else lambda items: dict(sorted(items))
    parts = {
        split: arranged((names[class_key(name)], images) for name, images in classes.items())
        for split, classes in reading.parts.items()
    }
    return replace(reading, parts=parts, order=[*map(composed, reading.order or parts["train"])])


def _passed_over(tree: Tree, reading: Reading) -> Iterator[str]:
    lists = [images for classes in reading.parts.values() for images in classes.values()]
    if reading.files or sum(map(len, lists)) != len(tree.images):
        unused = {*tree.images}.difference(*lists)
        places = Counter(os.path.relpath(os.path.dirname(image), tree.path) for image in sorted(unused))
        if places:
            where = some([f"{count:,} in {place}{os.sep}" for place, count in places.items()], 8)
            yield f"Not used, as they are in no class or split: {len(unused):,} images ({where})"
    if others := [path for path in tree.others if path not in reading.files]:
        yield f"Not read as images: {len(others):,} files.{_kinds(others)}"


def _kinds(paths: list[str]) -> str:
    kinds = defaultdict(list)
    for path in paths:
        kinds[os.path.splitext(path)[1].lower() or "no suffix"].append(path)
    listed = [f"{len(found):,} {kind}, such as {found[0]}" for kind, found in kinds.items()]
    return f" There are {'; '.join(listed[:8])}." if listed else ""
