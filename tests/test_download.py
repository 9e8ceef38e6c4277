"""`vlprompt data download`, against a local server that answers as the Hugging Face hub does."""

import hashlib
import io
import shutil
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import scipy.io
import trees
from support import refused

from vlprompt.cli import main
from vlprompt.data import imagenet_copy
from vlprompt.data.registry import datasets, find_dataset


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200)
        self.send_header("ETag", f'"{self.server.etag or hashlib.sha256(self.server.content).hexdigest()}"')
        self.send_header("Content-Length", len(self.server.content))
        self.end_headers()

    def do_GET(self):
        start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
        self.server.starts.append(start)
        self.send_response(206)
        self.send_header("Content-Length", len(self.server.content) - start)
        self.end_headers()
        self.wfile.write(self.server.content[start : self.server.cut])

    def log_message(self, *args):
        pass


@pytest.fixture
def hub(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.etag, server.cut, server.starts = None, None, []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(
            huggingface_hub, "hf_hub_url", lambda _, name: f"http://127.0.0.1:{server.server_port}/{name}"
        )
        yield server
        server.shutdown()


@pytest.fixture
def small(monkeypatch):
    """Let the generated trees pass for the published datasets."""
    for dataset in datasets().values():
        monkeypatch.setattr(dataset, "doubts", lambda self: [])


def zipped(folder, top, **extra):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for path in sorted(folder.rglob("*.*")):
            archive.write(path, f"{top}{path.relative_to(folder)}")
        for name, text in extra.items():
            archive.writestr(name, text)
    return content.getvalue()


def download(root, name="eurosat", *flags):
    return main(["data", "download", name, "--root", str(root), *map(str, flags)])


def test_the_real_eurosat_resumes_and_verifies(hub, reference, tmp_path, capsys):
    hub.content, hub.cut = (reference / "eurosat.zip").read_bytes(), 40_000_000
    with refused("broke off"):
        download(tmp_path)
    assert not (tmp_path / "eurosat").exists()
    hub.cut = None
    assert download(tmp_path) == download(tmp_path) == 0
    assert hub.starts == [0, 40_000_000]
    assert "10 classes, 13,500 train, 5,400 val, 8,100 test" in capsys.readouterr().out
    assert not list(tmp_path.rglob("*.zip"))


@pytest.mark.parametrize("name", [name for name, dataset in datasets().items() if dataset.archive])
def test_every_archive_lands_in_coops_layout(hub, small, root, tmp_path, name):
    dataset = find_dataset(name)
    extra = {"top/split_fewshot/shot_1-seed_1.pkl": "", "__MACOSX/._top": ""}
    hub.content = zipped(root / dataset.folder, "top/", **extra)
    assert download(tmp_path, name) == 0
    assert [s.key for s in dataset(tmp_path).read("test")] == [s.key for s in dataset(root).read("test")]
    assert not list(tmp_path.rglob("*.pkl"))


def test_a_partial_copy_is_completed_and_not_overwritten(small, root, tmp_path):
    (tmp_path / "archive.zip").write_bytes(zipped(root / "eurosat", ""))
    mine = trees.image(tmp_path / "data/eurosat/2750/c0/0.jpg", label=5)
    content = mine.read_bytes()
    assert download(tmp_path / "data", "eurosat", "--source", tmp_path / "archive.zip") == 0
    assert mine.read_bytes() == content
    assert len(list((tmp_path / "data/eurosat").rglob("*.jpg"))) == 72


def test_an_archive_that_there_is_no_room_to_unpack(hub, root, tmp_path, monkeypatch):
    hub.content = zipped(root / "eurosat", "eurosat/")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10 if path.name == "archive" else 1e12))
    with refused("This needs .* GB in"):
        download(tmp_path / "data")


@pytest.mark.parametrize("fault", ["checksum", "outside", "not a zip", "missing or empty", "not the published"])
def test_a_bad_archive_installs_nothing(hub, root, tmp_path, fault):
    copy = shutil.copytree(root / "eurosat", tmp_path / "copy")
    if fault == "missing or empty":
        (copy / "2750/c3/1.jpg").unlink()
    hub.content = zipped(copy, "eurosat/", **({"../../../escaped.txt": ""} if fault == "outside" else {}))
    hub.content, hub.etag = b"<html>" if fault == "not a zip" else hub.content, "0" * 64 * (fault == "checksum")
    with refused(fault):
        download(tmp_path / "data")
    assert [path.name for path in (tmp_path / "data").iterdir()] == [".downloads"]
    assert not list(tmp_path.rglob("escaped.txt"))


@pytest.mark.parametrize("labels", ["folders", "kaggle", "devkit"])
def test_imagenet_is_arranged_from_the_users_copy(small, tmp_path, monkeypatch, labels):
    source, numbers = trees.imagenet(tmp_path / "mine") / "images", [3, 1, 2, 8, 7, 6, 5, 4]
    monkeypatch.setattr(imagenet_copy, "ensure_names", lambda folder: shutil.copy(source / "../classnames.txt", folder))
    shutil.rmtree(source / "val")
    truth = {f"ILSVRC2012_val_{index:08}": trees.WNIDS[n - 1] for index, n in enumerate(numbers, 1)}
    for name, wnid in truth.items():
        trees.image(source / "val" / (wnid if labels == "folders" else "") / f"{name}.JPEG")
    with refused("needs a licence"):
        download(tmp_path, "imagenet")
    if labels == "kaggle":
        rows = "".join(f"{name},{wnid} 1 2 3 4\n" for name, wnid in truth.items())
        (source / "LOC_val_solution.csv").write_text("ImageId,PredictionString\n" + rows)
    elif labels == "devkit":
        (kit := tmp_path / "kit").mkdir()
        synsets = np.array(list(enumerate(trees.WNIDS, 1)), [("ILSVRC2012_ID", "O"), ("WNID", "O")])
        scipy.io.savemat(kit / "meta.mat", {"synsets": synsets})
        (kit / "ILSVRC2012_validation_ground_truth.txt").write_text("\n".join(map(str, numbers)))
        with tarfile.open(source / "ILSVRC2012_devkit_t12.tar.gz", "w:gz") as archive:
            archive.add(kit, "ILSVRC2012_devkit_t12/data")
    before = sorted(source.rglob("*"))
    assert download(tmp_path, "imagenet", "--source", source) == 0
    arranged = find_dataset("imagenet")(tmp_path).read("test")
    assert {sample.path[-28:-5]: trees.WNIDS[sample.label] for sample in arranged} == truth
    assert sorted(source.rglob("*")) == before


def test_the_written_class_names_are_coops(reference, tmp_path):
    imagenet_copy.ensure_names(tmp_path)
    assert (tmp_path / "classnames.txt").read_bytes() == (reference / "splits/imagenet_classnames.txt").read_bytes()
