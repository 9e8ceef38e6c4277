"""Arranging the user's licensed copy of ImageNet in CoOp's layout, by links. The copy is never changed."""

from __future__ import annotations

import csv
import io
import tarfile
from pathlib import Path

from vlprompt.data.listing import images_in, locate, subfolders
from vlprompt.errors import Refusal, require, some
from vlprompt.files import read_lines, write_atomically

KAGGLE_LABELS, DEVKIT = "LOC_val_solution.csv", "ILSVRC2012_devkit_t12"


def ensure_names(folder: Path) -> None:
    """Write classnames.txt, with CLIP's names as open_clip ships them, unless it is there."""
    if not (folder / "classnames.txt").exists():
        from open_clip import IMAGENET_CLASSNAMES
        from timm.data.imagenet_info import ImageNetInfo

        lines = zip(ImageNetInfo().label_names(), IMAGENET_CLASSNAMES, strict=True)
        write_atomically(folder / "classnames.txt", "".join(f"{wnid} {name}\n" for wnid, name in lines))


def arrange(source: Path | None, folder: Path, destination: Path) -> None:
    """Fill `folder`, which is then to be moved to `destination`."""
    if source is None:
        raise Refusal("ImageNet needs a licence from image-net.org. Give the folder of your copy as --source.")
    require(
        not (destination / "images").exists(),
        f"{destination / 'images'} is there but not whole. Move it elsewhere, and give that as --source.",
    )
    cure = "--source should hold train/ and val/, unpacked."
    train = locate(source, ("train", "ILSVRC/Data/CLS-LOC/train", "images/train", "ILSVRC2012_img_train"), cure)
    val = locate(train.parent, ("val", "ILSVRC2012_img_val"), cure)
    require(
        subfolders(train),
        f"{train} has no class folders. Unpack each class's tar file into a folder of its name.",
    )
    (folder / "images").mkdir(parents=True)
    (folder / "images/train").symlink_to(train)
    if subfolders(val):
        (folder / "images/val").symlink_to(val)
        return
    wnids, paths = _val_labels(source), [Path(path) for path in images_in(val)]
    unknown = [path.name for path in paths if path.stem not in wnids]
    require(not unknown, f"{val} has images without a label: {some(unknown)}.")
    for path in paths:
        link = folder / "images/val" / wnids[path.stem] / path.name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(path)


def _val_labels(source: Path) -> dict[str, str]:
    """Each validation image's WordNet id, from Kaggle's list or from the official development kit."""
    cure = f"val/ is flat, so its labels are needed: put Kaggle's {KAGGLE_LABELS} or {DEVKIT}.tar.gz there."
    path = locate(source, (KAGGLE_LABELS, f"{DEVKIT}.tar.gz"), cure)
    try:
        if path.name == KAGGLE_LABELS:
            return {row["ImageId"]: row["PredictionString"].split()[0] for row in csv.DictReader(read_lines(path))}
        from scipy.io import loadmat

        with tarfile.open(path) as kit:
            meta, truth = (
                (kit.extractfile(f"{DEVKIT}/data/{name}") or io.BytesIO()).read()
                for name in ("meta.mat", "ILSVRC2012_validation_ground_truth.txt")
            )
        wnids = {int(s[0]): str(s[1]) for s in loadmat(io.BytesIO(meta), squeeze_me=True)["synsets"]}
        return {f"ILSVRC2012_val_{index:08}": wnids[int(n)] for index, n in enumerate(truth.split(), 1)}
    except (KeyError, IndexError, ValueError, EOFError, tarfile.TarError) as error:
        raise Refusal(f"Cannot read the labels in {path} ({error!r}). Download it again.") from None
