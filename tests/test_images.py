"""Decoding, views and the feature cache."""

import os
import random

import numpy as np
import pytest
import torch
import trees
from PIL import Image
from support import assert_identical, refused, result, weights
from torchvision import transforms

from vlprompt import Refusal
from vlprompt.backbone.vit import VisionTransformer
from vlprompt.config.schema import CORE
from vlprompt.data import content
from vlprompt.data.cache import Cache
from vlprompt.data.dataset import Sample
from vlprompt.data.images import read_rgb
from vlprompt.data.views import Augmentation, Views, crop_box


@pytest.mark.parametrize("size", [(500, 375), (333, 1001), (64, 64), (225, 224), (227, 224), (31, 77)])
def test_test_pixels_are_coops(tmp_path, size):
    path = trees.image(tmp_path / "a.png", size=size)
    coop = transforms.Compose(
        [transforms.Resize(224, transforms.InterpolationMode.BICUBIC), transforms.CenterCrop(224)]
    )
    assert np.array_equal(Views(224, "bicubic", False).of_source(path), coop(Image.open(path)))


def test_normalisation_is_torchvisions(runs, tmp_path):
    model, image = runs.trainer("CoOp").model, Image.open(trees.image(tmp_path / "a.png", size=(32, 32)))
    theirs = transforms.Normalize(CORE["INPUT.PIXEL_MEAN"], CORE["INPUT.PIXEL_STD"])(transforms.ToTensor()(image))
    ours = model.images(torch.tensor(np.asarray(image))[None]).features
    assert torch.equal(ours, model.images(theirs[None]).features)


@pytest.mark.parametrize("size", [(500, 375), (40, 900)])
def test_crops_are_distributed_as_torchvisions(size):
    generator, image = random.Random(0), Image.new("L", size)
    ours = np.array([crop_box(*size, (0.08, 1.0), generator) for _ in range(3000)])
    boxes = [transforms.RandomResizedCrop.get_params(image, (0.08, 1.0), (3 / 4, 4 / 3)) for _ in range(3000)]
    theirs = np.array([(left, top, left + w, top + h) for top, left, h, w in boxes])
    for statistic in (np.mean, np.std):
        assert statistic(ours, 0) == pytest.approx(statistic(theirs, 0), abs=0.02 * max(size))


def test_a_view_depends_on_seed_epoch_and_image_alone(tmp_path):
    def view(seed, epoch, path):
        return Views(32, "bicubic", False, Augmentation(seed, epoch, (0.08, 1.0), True))(Sample(str(path), 0)).tobytes()

    here, moved, other = (trees.image(tmp_path / name) for name in ("a/cat/1.png", "b/cat/1.png", "a/cat/2.png"))
    assert view(1, 0, here) == view(1, 0, moved)
    assert len({view(1, 0, here), view(2, 0, here), view(1, 1, here), view(1, 0, other)}) == 4


GREY, RED = (90, 90, 90), (200, 30, 30)


@pytest.mark.parametrize(
    ("image", "kind", "seen"),
    [
        (Image.new("L", (9, 9), 90), "JPEG", GREY),
        (Image.new("RGB", (9, 9), RED).convert("CMYK"), "JPEG", RED),
        (Image.new("RGB", (9, 9), RED).quantize(), "GIF", RED),
        (Image.new("RGBA", (9, 9), (0, 0, 0, 0)), "PNG", (255, 255, 255)),
        (Image.new("LA", (9, 9), (90, 255)), "PNG", GREY),
        (Image.fromarray(np.full((9, 9), 90 * 257, np.uint16)), "PNG", GREY),
        (Image.fromarray(np.full((9, 9), 90 * 257, np.uint16)), "TIFF", GREY),
        (Image.new("F", (9, 9), 90 / 255), "TIFF", GREY),
        (Image.new("RGB", (9, 9), RED), "WEBP", RED),
        (Image.new("RGB", (9, 9), RED), "BMP", RED),
    ],
)
def test_any_format_under_any_name_is_read_as_seen(tmp_path, image, kind, seen):
    image.save(tmp_path / "PHOTO.JPG", kind)
    assert read_rgb(tmp_path / "PHOTO.JPG", True).getpixel((4, 4)) == pytest.approx(seen, abs=3)
    assert (
        read_rgb(tmp_path / "PHOTO.JPG", False).tobytes() == Image.open(tmp_path / "PHOTO.JPG").convert("RGB").tobytes()
    )


def test_a_phone_photo_is_upright_except_in_benchmarks(tmp_path):
    upright, exif = Image.open(trees.image(tmp_path / "a.png")), Image.Exif()
    exif[0x0112] = 6
    upright.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "b.png", exif=exif)
    assert read_rgb(tmp_path / "b.png", True).tobytes() == upright.tobytes()
    assert read_rgb(tmp_path / "b.png", False).size == upright.size[::-1]


@pytest.mark.parametrize(("size", "message"), [((14000, 14000), "exceeds limit"), ((1, 5000), "1000 times")])
def test_limits_on_pixels(tmp_path, size, message):
    Image.new("1", size).save(tmp_path / "huge.png")
    with pytest.raises(Refusal, match=f"huge.png.*{message}"):
        read_rgb(tmp_path / "huge.png", True)


@pytest.fixture
def passes(monkeypatch):
    """A function that gives the images encoded since it was last called."""
    counts, encode = [], VisionTransformer.lower
    monkeypatch.setattr(VisionTransformer, "lower", lambda self, x, *a: counts.append(len(x)) or encode(self, x, *a))
    return lambda: sum(counts.pop() for _ in list(counts))


def test_frozen_features_are_shared_between_methods_and_settings(runs, passes, other_backbone):
    runs.train("KgCoOp", "first")
    assert passes() == 3 * 12 + 12
    runs.train("KgCoOp", "weight", {"W": 2})
    runs.train("MMTP", "method")
    runs.train("ZeroshotCLIP", "zero", seed=5)
    assert passes() == 0
    changes = [{"OPTIM.MAX_EPOCH": 4}, {"INPUT.RRCROP_SCALE": (0.5, 1)}, {"SEED": 2}, {"INPUT.PIXEL_STD": [1, 1, 1]}]
    changes += [{"INPUT.INTERPOLATION": "bilinear"}, {"MODEL.BACKBONE.NAME": other_backbone}]
    for number, (options, images) in enumerate(zip(changes, [12, 36, 36, 48, 48, 48])):
        runs.train("KgCoOp", str(number), options)
        assert passes() == images, options


def test_the_blocks_below_the_first_prompt_are_shared_too(runs, passes, monkeypatch):
    runs.train("EvoPrompt", "first")
    passes()
    cached = runs.train("EvoPrompt", "weight", {"KCL_WEIGHT": 2})
    runs.train("MMRL", "method", {"REP_LAYERS": [2, 3]})
    assert passes() == 0
    monkeypatch.setenv("VLPROMPT_CACHE_GB", "0")
    assert_identical(weights(runs.train("EvoPrompt", "none", {"KCL_WEIGHT": 2})), weights(cached))
    from_pixels = runs.train("EvoPrompt", "pixels", {"KCL_WEIGHT": 2, "DATALOADER.MEMORY_GB": 0})
    torch.testing.assert_close(weights(from_pixels), weights(cached), rtol=1e-3, atol=1e-4)


def test_stored_views_are_taken_in_turn(runs, passes):
    runs.train("KgCoOp", "stored", {"INPUT.VIEWS": 2, "OPTIM.MAX_EPOCH": 7})
    assert passes() == 2 * 12 + 12
    fresh, stored = (runs.train("KgCoOp", str(views), {"INPUT.VIEWS": views}) for views in (0, 3))
    assert_identical(weights(fresh), weights(stored))
    assert result(stored)["labels"]["base2new"]["departures"]["INPUT.VIEWS"] == 3


@pytest.mark.parametrize(("gigabytes", "reads"), [(4, 12), (0, 36)])
def test_a_training_image_is_decoded_once_if_the_memory_allows(runs, monkeypatch, gigabytes, reads):
    opened, open_image = [], Image.open
    monkeypatch.setattr(Image, "open", lambda *a, **k: opened.append(a) or open_image(*a, **k))
    runs.train("MaPLe", options={"DATALOADER.MEMORY_GB": gigabytes, "TEST.NO_TEST": True})
    assert len(opened) == reads


def test_what_was_cached_or_damaged_changes_nothing(runs, passes, monkeypatch):
    monkeypatch.setattr(content, "SHARD", 5)
    cold = runs.train("CoOp", "cold")
    entries = sorted(Cache("features").folder.iterdir())
    entries[0].unlink()
    os.truncate(entries[1], 50)
    entries[2].write_bytes(entries[2].read_bytes()[:-1] + b"!")
    entries[3].write_bytes(entries[4].read_bytes())
    passes()
    assert_identical(weights(runs.train("CoOp", "damaged")), weights(cold))
    assert 8 <= passes() <= 20
    for name, value in (("VLPROMPT_CACHE", str(entries[4])), ("VLPROMPT_CACHE_GB", "0")):  # cannot be written; off
        monkeypatch.setenv(name, value)
        assert result(runs.train("CoOp", name)) == result(cold)
    monkeypatch.setenv("VLPROMPT_CACHE_GB", "lots")
    with refused("VLPROMPT_CACHE_GB"):
        runs.train("CoOp")


def test_a_replaced_image_is_encoded_again(runs, passes, tmp_path):
    trees.split_file(tmp_path)
    runs.train("ZeroshotCLIP", "a", root=tmp_path)
    path = tmp_path / "eurosat/2750/c0/200.jpg"
    before = path.stat()
    path.write_bytes(path.read_bytes())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    runs.train("ZeroshotCLIP", "b", root=tmp_path)
    assert passes() == 24


def test_the_cache_keeps_to_its_size_and_drops_the_least_used(monkeypatch):
    monkeypatch.setenv("VLPROMPT_CACHE_GB", "0.00001")
    cache, entry = Cache("features"), bytes(range(250)) * 4
    for number in range(30):
        cache.put(str(number), entry)
        os.utime(cache.folder / f"{number}.f32", (number + 1, number + 1))
        assert cache.get("0") is not None
        assert sum(path.stat().st_size for path in cache.folder.iterdir()) <= 10_000
    assert cache.get("1") is None
    assert cache.get("29") == entry
