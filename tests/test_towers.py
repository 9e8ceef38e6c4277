"""Every fast path of the towers equals the plain model, in value and in gradient."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same_function
from torch.nn.attention import SDPBackend, sdpa_kernel
from trees import NAMES

from vlprompt.backbone import layers, tokens
from vlprompt.backbone.clip import load_clip
from vlprompt.backbone.packing import Packing, shared_length
from vlprompt.backbone.prompts import Adapter, Prompts
from vlprompt.config.merging import to_cfg
from vlprompt.config.schema import CORE
from vlprompt.engine.encoder import Encoder, Texts
from vlprompt.trainers.common import context_row

CPU = torch.device("cpu")
CLASSES = [
    *NAMES,
    "a name that is a good deal longer than all the others are",
    *(f"thing {i}" for i in range(9)),
]


def make_encoder(backbone, mode="whole", dtype=torch.float32, device=CPU):
    encoder = Encoder(load_clip(backbone, device), to_cfg(CORE), dtype)
    if mode != "whole":
        encoder.chunk_tokens = 40
    if mode == "replayed":
        encoder.budget = 2.5e6
    return encoder


@pytest.fixture(params=["whole", "chunked", "replayed"])
def encoder(request, backbone):
    return make_encoder(backbone, request.param)


def v(*shape):
    return (0.3 * torch.randn(*shape, 128)).requires_grad_()


def adapter():
    return Adapter(lambda x, weight: (x @ weight.T).relu() @ weight, (v(4),))


# rows -> prompts
DEEP = {
    "inserted, overwritten to the top": lambda rows: Prompts(layers={1: v(3), 2: v(3)}, insert=True),
    "inserted at the bottom, with a gap": lambda rows: Prompts(layers={0: v(3), 2: v(3)}, insert=True),
    "inserted, living on": lambda rows: Prompts(layers={0: v(2), 1: v(2)}, insert=True),
    "inserted per row": lambda rows: Prompts(layers={1: v(rows, 2), 2: v(2)}, insert=True),
    "context, overwritten once": lambda rows: Prompts(v(4), {1: v(4)}),
    "context, overwritten to the top": lambda rows: Prompts(v(4), {1: v(4), 2: v(4)}),
    "context, overwritten per row": lambda rows: Prompts(v(4), {1: v(rows, 4)}),
    "shared, then per row": lambda rows: Prompts(v(4), {1: v(2), 2: v(rows, 2)}),
    "context per row, overwritten by shared": lambda rows: Prompts(v(rows, 4), {1: v(4), 2: v(4)}),
    "adapters": lambda rows: Prompts(adapters={1: adapter(), 2: adapter()}),
}


@pytest.mark.parametrize("position", ["end", "middle", "front"])
@pytest.mark.parametrize("shape", [(5,), (len(CLASSES), 5)], ids=["shared", "per class"])
def test_text_context(encoder, plain, position, shape):
    rows, prompts = [context_row(5, name, position) for name in CLASSES], Prompts(v(*shape))
    assert_same_function(encoder.texts(Texts(rows), prompts), plain.text(rows, prompts), prompts.tensors())


@pytest.mark.parametrize("kind", DEEP)
def test_text_deep_prompts(encoder, plain, kind):
    prompts = DEEP[kind](len(CLASSES))
    templated = prompts.context is None
    texts = Texts([tokens.fill("a photo of {}.", n) if templated else context_row(4, n) for n in CLASSES])
    for _ in range(2):  # the second pass starts from the kept lower layers
        assert_same_function(encoder.texts(texts, prompts), plain.text(texts.rows, prompts), prompts.tensors())


@pytest.mark.parametrize("per_class", [1, len(CLASSES)])
def test_text_groups(encoder, plain, per_class):
    rows, context = [context_row(3, name) for name in CLASSES], v(3, per_class, 3)
    expected = torch.stack([plain.text(rows, Prompts(group)) for group in context])
    assert_same_function(encoder.texts(Texts(rows), Prompts(context)), expected, [context])


@pytest.mark.parametrize("kind", DEEP)
def test_image_prompts(encoder, plain, kind):
    pixels, prompts = torch.randn(7, 3, 32, 32), DEEP[kind](7)
    images = encoder.images(pixels, prompts, with_frozen=True)
    assert_same_function(images.features, plain.image(pixels, prompts), prompts.tensors())
    torch.testing.assert_close(images.frozen, plain.image(pixels))
    torch.testing.assert_close(encoder.images(pixels, Prompts()).features, plain.image(pixels))


def test_reading_the_image_prompts(encoder, plain):
    pixels, prompts = torch.randn(7, 3, 32, 32), Prompts(layers={1: v(3), 2: v(3)}, insert=True, read=True)
    expected = plain.visual.ln_post(plain.visual(pixels, prompts)[:, 1:4])
    assert_same_function(encoder.images(pixels, prompts).prompt_outputs, expected, prompts.tensors())


def test_second_derivatives(encoder, plain):
    rows, context, target = [context_row(3, name) for name in CLASSES], v(3), torch.randn(24)

    def gradient(features):
        return torch.autograd.grad((10 * features @ target).log_softmax(0)[0], context, create_graph=True)[0]

    with sdpa_kernel(SDPBackend.MATH):
        expected = gradient(plain.text(rows, Prompts(context)))
    ours = gradient(encoder.texts(Texts(rows), Prompts(context), second_order=True))
    assert_same_function(ours, expected, [context], 1e-4)


@pytest.mark.parametrize("second_order", [False, True])
def test_saved_activations_stay_within_the_budget(backbone, second_order):
    """With 600 classes the whole graph would be about ten times the budget."""
    encoder, context, alive = make_encoder(backbone), v(4), {}
    encoder.budget = 4e6

    def note(tensor):
        alive[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        texts = Texts([context_row(4, f"class {i}") for i in range(600)])
        features = encoder.texts(texts, Prompts(context), second_order)
    assert features.requires_grad
    assert sum(alive.values()) < 1.1 * encoder.budget


def test_without_onednn(backbone, plain, monkeypatch):
    monkeypatch.setattr(layers, "ONEDNN_DTYPES", [])
    rows, prompts = [context_row(2, name) for name in CLASSES], Prompts(v(2))
    ours = make_encoder(backbone).texts(Texts(rows), prompts)
    assert_same_function(ours, plain.text(rows, prompts), prompts.tensors())


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 2e-2), (torch.float16, 3e-3), (torch.float32, 1e-3)])
def test_gpu_dtypes(backbone, plain, device, dtype, tolerance):
    """Only the products are cast: features and gradients come back as float32."""
    encoder, plain = (
        make_encoder(backbone, "replayed", dtype, torch.device(device)),
        copy.deepcopy(plain).to(device),
    )
    prompts = DEEP["context, overwritten to the top"](0)
    prompts = prompts.with_tensors(tensor.to(device) for tensor in prompts.tensors())
    rows, pixels = [context_row(4, name) for name in CLASSES], torch.randn(7, 3, 32, 32, device=device)
    assert_same_function(encoder.texts(Texts(rows), prompts), plain.text(rows, prompts), prompts.tensors(), tolerance)
    ours = encoder.images(pixels, prompts).features
    assert_same_function(ours, plain.image(pixels, prompts), prompts.tensors(), tolerance)


ROWS = st.lists(st.lists(st.integers(1, 3), max_size=12).map(tokens.row), min_size=1, max_size=30)


@given(ROWS)
def test_any_rows_encode_as_they_do_alone(backbone, plain, rows):
    ours = make_encoder(backbone).texts(Texts(rows), Prompts())
    torch.testing.assert_close(ours, plain.text(rows))


@given(ROWS)
def test_the_prefix_is_the_longest_shared_one(rows):
    count = shared_length(rows, True)
    assert len({row[:count] for row in rows}) == 1
    assert count == min(map(len, rows)) - 1 or len({row[: count + 1] for row in rows}) > 1


@given(st.lists(st.integers(1, 76), min_size=1, max_size=300))
def test_bins_hold_each_token_once_and_no_row_straddles_two(lengths):
    packing = Packing(np.array(lengths), CPU)
    for row, length in enumerate(lengths):
        places = np.flatnonzero(packing.row == row)
        assert packing.step[places].tolist() == list(range(length))
        assert len(set(places // packing.size)) == 1
    assert packing.body < 2 * sum(lengths) + max(lengths)


def test_packing_leaves_little_padding(backbone):
    rows = [context_row(16, f"{name} {i}") for i in range(30) for name in NAMES]
    text = load_clip(backbone, CPU).text.pack(rows, share_slots=True)
    assert text.tokens < 17 + 1.06 * sum(len(row) - 17 for row in rows)
