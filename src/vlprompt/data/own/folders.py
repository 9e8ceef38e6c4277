"""Classes from folders: one for each class, with or without folders for the splits above or below them."""

from __future__ import annotations

from collections import defaultdict
from itertools import combinations

from vlprompt.data.dataset import class_key
from vlprompt.data.own.tree import ROLES, ByClass, Reading, Tree, role_of, with_test
from vlprompt.errors import Refusal, require, some


class Doubt(Refusal):
    """The folders can be read in two ways."""


def read_folders(tree: Tree, choice: str) -> Reading | None:
    """`choice` is "classes", "splits" or empty. None if the folders tell no classes."""
    if choice == "classes":
        return _as_classes(tree)
    tree = tree if any(map(role_of, tree.children)) else tree.unwrapped()
    folders = {name: child.unwrapped() for name, child in tree.children.items()}
    roles = {name: role_of(name) for name in folders}
    trains = [name for name, folder in folders.items() if roles[name] == "train" and len(folder.children) > 1]
    if trains:
        return _as_splits(tree, folders, _one("train", trains, tree), sure=bool(choice))
    require(not choice, f"DATASET.LAYOUT is splits, but {tree.path} has no train folder with class folders in it.")
    if len(folders) == 1 and (inner := next(iter(folders.values()))).children:
        return read_folders(inner, choice)
    if len(folders) < 2 or all(roles.values()):
        return None
    if all(len(folder.children) > 1 and all(map(role_of, folder.children)) for folder in folders.values()):
        return _splits_within_classes(folders)
    if all(len(folder.children) > 1 for folder in folders.values()):
        first, second = next(combinations(folders.values(), 2))
        if _share_classes(first, second):
            raise Doubt(
                f"The folders {some([*folders])} of {tree.path} hold folders of the same names "
                f"({some([*first.children])}), so either may be the classes. For the outer ones set DATASET.LAYOUT "
                "classes. For the inner ones, call the outer ones train, val and test, or give one of them as --root."
            )
    return _as_classes(tree)


def _by_class(tree: Tree) -> ByClass:
    return {name: child.images for name, child in tree.children.items()}


def _as_classes(tree: Tree) -> Reading:
    return Reading("a folder for each class", "classes", {"train": _by_class(tree)})


def _share_classes(first: Tree, second: Tree) -> bool:
    ours, theirs = ({*map(class_key, tree.children)} for tree in (first, second))
    return 2 * len(ours & theirs) > min(len(ours), len(theirs))


def _one(role: str, names: list[str], tree: Tree) -> str:
    """Of the folders that may be one split, that which has its plain name."""
    plain = [name for name in names if name.lower() in ROLES] or names
    require(len(plain) == 1, f"In {tree.path}, each of {some(plain)} may be the {role} set. Call one of them {role}.")
    return plain[0]


def _as_splits(tree: Tree, folders: dict[str, Tree], train: str, sure: bool) -> Reading:
    classes = folders[train]
    by_role = defaultdict(list, train=[train])
    for name, folder in folders.items():
        role = role_of(name)
        # A competition's test images lie in one folder, which is no class.
        labelled = len(folder.children) > 1 or _share_classes(folder, classes)
        if role in ("val", "test", "eval") and labelled:
            by_role[role].append(name)
    unknown = [name for name in folders if not role_of(name)]
    if unknown and len(by_role) == 1 and not sure:
        raise Doubt(
            f"{tree.path} has {train}, which holds folders ({some([*classes.children])}), beside {some(unknown)}. "
            f"If {train} is one class among these, set DATASET.LAYOUT classes. If it is the training set, call "
            "the test set's folder test, or set DATASET.LAYOUT splits to leave the other folders out."
        )
    chosen = {role: _one(role, names, tree) for role, names in by_role.items()}
    parts = with_test({role: _by_class(folders[name]) for role, name in chosen.items()})
    return Reading(f"class folders in {', '.join(chosen.values())}", "splits", parts)


def _splits_within_classes(folders: dict[str, Tree]) -> Reading:
    parts: dict[str, ByClass] = defaultdict(dict)
    for name, folder in folders.items():
        for split, inner in folder.children.items():
            parts[str(role_of(split))].setdefault(name, []).extend(inner.images)
    return Reading("a folder for each class, which holds its splits", "", with_test(parts))
