"""Classes from tables that give each image's label, in a column or one-hot."""

from __future__ import annotations

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from vlprompt.data.dataset import class_key
from vlprompt.data.listing import IMAGE_SUFFIXES, nearest
from vlprompt.data.own.tree import ByClass, Reading, Tree, composed, role_of, with_test
from vlprompt.errors import Refusal, require, some, unknown
from vlprompt.files import read_text

DELIMITERS = ",;\t| "
LABEL_WORDS = {"label", "labels", "class", "classname", "category", "target", "species", "breed"}
SPLIT_WORDS = {"split", "set", "subset", "partition"}
NO_LABEL = {"", "na", "n/a", "#n/a", "nan", "null", "unlabeled", "unlabelled"}
TRUTH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


class NoLabels(Refusal):
    """A table names images, and no column of it is clearly their class."""


class Line(NamedTuple):
    number: int
    cells: list[str]


class Labelled(NamedTuple):
    image: str
    label: str
    role: str | None
    place: str  # for messages


def read_tables(tree: Tree, paths: Sequence[Path], column: str) -> Reading | None:
    """None if no table names any of the images. `column` is DATASET.LABEL_COLUMN."""
    index = defaultdict(list)
    for image in tree.images if paths else []:
        name = _file_name(image)
        index[name].append(image)
        index[name.rpartition(".")[0]].append(image)
    found, doubts = {}, []
    for path in paths:
        try:
            found[path] = list(_Table(path, tree.path, dict(index)).rows(column))
        except NoLabels as doubt:  # a competition lists its test images so
            doubts.append(doubt)
    used = [path for path, rows in found.items() if rows]
    if not used and doubts:
        raise doubts[0]
    if not used:
        return None
    names = [path.relative_to(tree.path).as_posix() if path.is_relative_to(tree.path) else str(path) for path in used]
    parts = _parts([row for path in used for row in found[path]])
    return Reading(f"the labels in {some(names)}", names[0] if len(used) == 1 else "tables", parts, [*map(str, used)])


def _parts(rows: list[Labelled]) -> dict[str, ByClass]:
    first: dict[str, Labelled] = {}
    for row in rows:
        other = first.setdefault(row.image, row)
        require(
            other.label == row.label,
            f"{row.image} is {other.label!r} in {other.place} and {row.label!r} in {row.place}. An image can have "
            "one class. If one table is the right one, name it as DATASET.LAYOUT.",
        )
    placed = {row.image for row in rows if row.role}
    parts: dict[str, ByClass] = defaultdict(dict)
    for role, label, image in sorted(
        {(r.role or "train", r.label, r.image) for r in rows if r.role or r.image not in placed}
    ):
        parts[role].setdefault(label, []).append(image)
    return with_test(parts)


def _file_name(path: str) -> str:
    return composed(path.replace("\\", "/").rpartition("/")[2]).casefold()


def _plain(cell: str) -> str:
    """A whole number, however pandas or NumPy has written it."""
    is_float = re.fullmatch(r"\d+(\.\d+|(\.\d+)?[eE]\+\d\d)", cell)
    return str(int(float(cell))) if is_float and float(cell).is_integer() else cell


def _words(head: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", head)}


class _Table:
    """The delimiter and the images' column are those under which it names the most images."""

    def __init__(self, path: Path, root: Path, index: dict[str, list[str]]) -> None:
        self.path, self._root, self._index = path, root, index
        text = read_text(path)
        readings = [(lines, *self._image_column(lines)) for lines in (self._lines(text, d) for d in DELIMITERS)]
        lines, score, self._column = max(readings, key=lambda reading: reading[1])
        start = next((i for i, line in enumerate(lines) if self._names_image(line)), 0) if score[0] else len(lines)
        above = [line for line in lines[:start] if len(line.cells) > max(1, self._column)]
        self._header = above[-1] if above else None
        # A line of one cell that is no image is a remark, and files that were joined repeat their header.
        rows = [line for line in lines[start:] if not self._header or line.cells != self._header.cells]
        self._body = [line for line in rows if self._names_image(line) or sum(map(bool, line.cells)) > 1]

    def _lines(self, text: str, delimiter: str) -> list[Line]:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=delimiter != "\t")
        try:
            lines = [Line(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error:
            return []
        for line in lines:
            while line.cells and not line.cells[-1]:
                line.cells.pop()
        return [line for line in lines if line.cells]

    def _image_column(self, lines: list[Line]) -> tuple[tuple[int, int, int], int]:
        named: dict[int, set[str]] = defaultdict(set)
        for line in lines:
            for column, cell in enumerate(line.cells):
                if _file_name(cell) in self._index:
                    named[column].add(cell)
        # Row numbers may look like names without a suffix, and a wrong delimiter may leave a name at a line's end.
        cut = sum(len(line.cells) > 1 for line in lines)
        scores = [((len(c), sum(n.lower().endswith(IMAGE_SUFFIXES) for n in c), cut), i) for i, c in named.items()]
        return max(scores, key=lambda score: (score[0][1], score[0][0], score[1]), default=((0, 0, 0), 0))

    def _names_image(self, line: Line) -> bool:
        name = _file_name(self._cell(line, self._column))
        return name in self._index or name.endswith(IMAGE_SUFFIXES)

    @staticmethod
    def _cell(line: Line, column: int) -> str:
        return line.cells[column] if column < len(line.cells) else ""

    def _place(self, line: Line) -> str:
        return f"line {line.number} of {self.path}"

    def rows(self, wanted: str) -> Iterator[Labelled]:
        if not self._body:
            return
        width = len(self._header.cells) if self._header else len(self._body[0].cells)
        for line in self._body:
            require(len(line.cells) <= width, f"There are too many cells in {self._place(line)}. Quote its text.")
        heads = self._header.cells if self._header else [str(number + 1) for number in range(width)]
        columns = {
            head: [_plain(self._cell(line, column)) for line in self._body]
            for column, head in enumerate(heads)
            if column != self._column and head and not head.startswith("Unnamed:")
        }
        blank = [head for head, cells in columns.items() if not any(cells)]
        columns = {head: cells for head, cells in columns.items() if any(cells)}
        if blank and not wanted and len(columns) == 1 and not _words(only := next(iter(columns))) & LABEL_WORDS:
            require(
                not all(cell.lower() in TRUTH for cell in columns[only] if cell),
                f"In {self.path}, {some(blank)} is empty, which leaves the flags of {only} alone. Fill it in, or name "
                f"{only} as DATASET.LABEL_COLUMN.",
            )
        require(len({*heads} - {""}) == sum(map(bool, heads)), f"{self.path} has two columns of one name.")
        roles = self._roles(columns, wanted)
        labels = self._labels(columns, wanted)
        if self._header and {*self._header.cells} & {*labels} and len(columns) == 1:  # it is a row, and no header
            self._image(self._header, None)
        for line, label, role in zip(self._body, labels, roles):
            if label.lower() not in NO_LABEL and role != "unlabelled":
                image = self._image(line, role)
                yield Labelled(
                    image, composed(label), role or self._role_of_place(Path(image).parent), self._place(line)
                )

    def _role_of_place(self, path: Path) -> str | None:
        """Only the top folder speaks of a split: one below it may be a class called train."""
        parts = path.relative_to(self._root).parts if path.is_relative_to(self._root) else ()
        return role_of(parts[0]) if parts else None

    def _roles(self, columns: dict[str, list[str]], wanted: str) -> list[str | None]:
        """Each row's split. The column that gives it is taken out of `columns`."""
        for head, cells in columns.items():
            roles = {cell: role_of(cell) for cell in {*cells}}
            flagged = role_of(head) if head.lower().startswith("is") else None  # as in is_valid
            if flagged and all(cell.lower() in TRUTH for cell in roles):
                other = "test" if flagged == "train" else "train"
                roles = {cell: flagged if TRUTH[cell.lower()] else other for cell in roles}
            if head != wanted and (all(roles.values()) or (_words(head) & SPLIT_WORDS and any(roles.values()))):
                for line, cell in zip(self._body, cells):
                    require(roles[cell], f"The split {cell!r} in {self._place(line)} is not train, val or test.")
                return [roles[cell] for cell in columns.pop(head)]
        return [role_of(self.path.stem)] * len(self._body)

    def _labels(self, columns: dict[str, list[str]], wanted: str) -> list[str]:
        if wanted:
            if wanted not in columns:
                raise NoLabels(f"{self.path}: {unknown('DATASET.LABEL_COLUMN', wanted, columns)}")
            return columns[wanted]
        binary = [head for head, cells in columns.items() if all(cell.lower() in TRUTH for cell in cells if cell)]
        flags = [[cell.lower() in TRUTH or not cell for cell in cells] for cells in columns.values()]
        if len(flags) > 1 and all(4 * sum(each) > 3 * len(each) for each in flags):
            for line, fine in zip(self._body, zip(*flags)):
                require(all(fine), f"The flags in {self._place(line)} must each be 0 or 1.")
        named = any(_words(head) & LABEL_WORDS for head in columns.keys() - {*binary})
        marks = [dict(zip(binary, row)) for row in zip(*(columns[head] for head in binary))]
        # Beside other columns, flags are the classes only if every image has exactly one.
        exactly_one = all(sum(TRUTH.get(cell.lower(), False) for cell in row.values()) == 1 for row in marks)
        if self._header and len(binary) > 1 and (len(binary) == len(columns) or (exactly_one and not named)):
            return [self._one_hot(line, row) for line, row in zip(self._body, marks)]
        heads = [head for head in columns if _words(head) & LABEL_WORDS] or [*columns]
        # A class's number and its name are one label.
        same = len({*zip(*(columns[head] for head in heads))}) == min((len({*columns[h]}) for h in heads), default=0)
        worded = [head for head in heads if not all(cell.isdigit() for cell in columns[head] if cell)]
        heads = worded if same and worded else heads
        if len(heads) != 1:
            cure = f"Any of {some(heads, 12)} may be it: name one as DATASET.LABEL_COLUMN." if heads else "Add one."
            raise NoLabels(f"{self.path} lists images, but no column is clearly their class. {cure}")
        return columns[heads[0]]

    def _one_hot(self, line: Line, cells: dict[str, str]) -> str:
        marked = [head for head, cell in cells.items() if TRUTH.get(cell.lower())]
        require(len(marked) < 2, f"The image in {self._place(line)} is {' and '.join(marked)}. It can have one class.")
        return marked[0] if marked else ""

    def _image(self, line: Line, role: str | None) -> str:
        written = self._cell(line, self._column)
        found = nearest(written, self._index.get(_file_name(written), []))
        require(
            found, f"There is no image {written!r}, which {self._place(line)} names. Restore it or remove the line."
        )
        for fits in (
            lambda image: Path(image) == self.path.parent / written,
            lambda image: Path(image).is_relative_to(self.path.parent),
            lambda image: self._role_of_place(Path(image).parent) == role,
        ):
            found = [*filter(fits, found)] or found if len(found) > 1 else found
        require(
            len(found) == 1, f"{written!r} in {self._place(line)} may be any of {some(found, 3)}. Give its folder too."
        )
        return found[0]


def agrees(table: Reading, folders: Reading) -> bool:
    """Whether a table says nothing but what the folders do."""
    places = {
        image: (split, class_key(name))
        for split, classes in folders.parts.items()
        for name, images in classes.items()
        for image in images
    }
    meant: dict[str, str] = {}
    return all(
        image in places
        and (len(table.parts) == 1 or places[image][0] == split)
        and places[image][1] == (meant.setdefault(name, places[image][1]) if name.isdigit() else class_key(name))
        for split, classes in table.parts.items()
        for name, images in classes.items()
        for image in images
    )
