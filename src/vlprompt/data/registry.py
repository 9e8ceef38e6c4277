"""Finding datasets by name."""

from __future__ import annotations

import os
from pathlib import Path

from vlprompt.data.dataset import Dataset, Options
from vlprompt.data.listing import subfolders
from vlprompt.errors import Refusal, require, unknown
from vlprompt.plugins import discover, loose

REGISTERED: dict[str, type[Dataset]] = {}


def datasets() -> dict[str, type[Dataset]]:
    discover("vlprompt.datasets")
    return REGISTERED


def lookup_dataset(name: str) -> type[Dataset] | None:
    """By its DATASET.NAME (DescribableTextures) or its key (dtd)."""
    return next((d for known, d in datasets().items() if loose(name) in (loose(known), loose(d.key))), None)


def find_dataset(name: str) -> type[Dataset]:
    if dataset := lookup_dataset(name):
        return dataset
    raise unknown("dataset", name, (dataset.key for dataset in datasets().values()))


def name_and_key(name: str) -> tuple[str, str]:
    """Its DATASET.NAME and its key. A dataset that has no reader of its own is called as it was given."""
    known = lookup_dataset(name)
    return (known.__name__, known.key) if known else (name, name)


def open_dataset(name: str, root: Path, options: Options) -> Dataset:
    """A name that has no reader means the user's own images, in the folder under `root` that goes by it."""
    if options.folder:
        known = lookup_dataset(name)
        require(
            not known or known.own,
            f"DATASET.FOLDER is for your own images, and {name} has a fixed layout. Call yours otherwise.",
        )
        root, name, options = (
            root / os.path.expanduser(options.folder),
            "folder",
            options._replace(title="" if known else name),
        )
    try:
        dataset = find_dataset(name)(root)
    except Refusal as refusal:
        if lookup_dataset(name):
            raise
        folders = [root / folder for folder in subfolders(root)] if root.is_dir() else []
        split_files = [path for folder in (root, *folders) for path in sorted(folder.glob("split*.json"))]
        places = [path.parent for path in split_files if loose(path.stem).endswith(loose(name))]
        places += [folder for folder in folders if loose(folder.name) == loose(name)]
        if not places:
            raise Refusal(f"{refusal} Nor does {root} hold a folder or a split file of that name.") from None
        dataset, options = find_dataset("folder")(places[0]), options._replace(title=name)
    dataset.configure(options)
    return dataset
