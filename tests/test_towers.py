"""Every fast path of the towers equals the plain model, in value and in gradient."""

import copy
import random
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same_function
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from trees import NAMES

from vlprompt import Refusal
from vlprompt.backbone import layers, packing, tokens
from vlprompt.backbone.clip import load_clip
from vlprompt.backbone.packing import Bins, shared_length
from vlprompt.backbone.prompts import Adapter, LowRank, Prompts
from vlprompt.backbone.tokens import context_row
from vlprompt.config.merging import to_cfg
from vlprompt.config.schema import CORE
from vlprompt.engine.encoder import Encoder, Texts

CPU = torch.device("cpu")
CLASSES = [
    *NAMES,
    "a name that is a good deal longer than all the others are",
    *(f"thing {i}" for i in range(9)),
]


def make_encoder(backbone, mode="whole", dtype=torch.float32, device=CPU):
    encoder = Encoder(load_clip(backbone, device), to_cfg(CORE), dtype)
    if mode in ("chunked", "replayed"):
        encoder.chunk_tokens = 40
    if mode == "replayed":
        encoder.budget = 2.5e6
    return encoder


@pytest.fixture(params=["whole", "binned", "chunked", "replayed"])
def encoder(request, backbone, monkeypatch):
    if request.param == "binned":
        monkeypatch.setitem(packing.ONE_BIN_TOKENS, "cpu", 0)
    return make_encoder(backbone, request.param)


def v(*shape):
    return (0.3 * torch.randn(*shape, 128)).requires_grad_()


def adapter():
    return Adapter(lambda x, weight: (x @ weight.T).relu() @ weight, (v(4),))


def mix():
    return Adapter(lambda previous, own: previous.tanh() * own.mean(0), (v(2),))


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
    "updated from the previous output": lambda rows: Prompts(
        layers={0: v(3)}, insert=True, updates={1: mix(), 2: mix()}
    ),
    "per row, then updated": lambda rows: Prompts(v(4), {0: v(rows, 3)}, updates={2: mix()}),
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


class Alive(TorchDispatchMode):
    """The most bytes that the tensors made inside it took at once."""

    def __init__(self):
        super().__init__()
        self.sizes, self.peak = {}, 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        given = {t.untyped_storage().data_ptr() for t in tree_leaves(args) if torch.is_tensor(t) and not t.is_mkldnn}
        result = function(*args, **(kwargs or {}))
        for tensor in tree_leaves(result):
            if torch.is_tensor(tensor) and not tensor.is_mkldnn and tensor.untyped_storage().data_ptr() not in given:
                storage = tensor.untyped_storage()
                self.sizes[storage.data_ptr()] = storage.nbytes()
                weakref.finalize(storage, self.sizes.pop, storage.data_ptr(), None)
        self.peak = max(self.peak, sum(self.sizes.values()))
        return result


@pytest.mark.parametrize("second_order", [False, True])
def test_a_whole_backward_pass_stays_near_the_budget(backbone, second_order):
    """With 400 classes the whole graph would be many times the budget."""
    encoder, context, texts = make_encoder(backbone), v(4), Texts([context_row(4, f"class {i}") for i in range(400)])

    def peak(budget):
        encoder.budget = budget
        encoder.texts(texts, Prompts(context), second_order).sum().backward()  # lays the weights and the texts out
        with Alive() as alive:
            loss = (10 * encoder.texts(texts, Prompts(context), second_order)).logsumexp(0).sum()
            if second_order:
                loss = torch.autograd.grad(loss, context, create_graph=True)[0].square().sum()
            loss.backward()
        return alive.peak

    budget = 16e6 if second_order else 4e6
    assert peak(budget) < 2 * budget < peak(1e9) / 2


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
    bins = Bins(np.array(lengths), CPU)
    for row, length in enumerate(lengths):
        places = np.flatnonzero(bins.row == row)
        assert bins.step[places].tolist() == list(range(length))
        assert len(set(places // bins.size)) == 1
    assert bins.tokens < 2 * sum(lengths) + max(lengths)


def test_packing_leaves_little_padding(backbone):
    rows = [context_row(16, f"{name} {i}") for i in range(30) for name in NAMES]
    (text,) = Texts(rows).whole(load_clip(backbone, CPU).text, Prompts(v(16)), 10**6, CPU)
    assert text.tokens < 17 + 1.06 * sum(len(row) - 17 for row in rows)


def change_of(plain, name, low_rank):
    """A replacement near the tensor of that name, or a low-rank addition to it."""
    third = name.endswith(("q_proj_weight", "k_proj_weight", "v_proj_weight"))
    own = torch.randn(128, 128) / 11 if third else plain.state_dict()[name]
    if low_rank and own.dim() > 1:
        return LowRank(*((0.1 * torch.randn(shape)).requires_grad_() for shape in ((len(own), 2), (2, own[0].numel()))))
    return (own + 0.02 * torch.randn_like(own)).requires_grad_()


def weight_names(plain, tower):
    names = [
        name
        for name in plain.state_dict()
        if name.startswith("visual.") == (tower == "image") and name != "logit_scale"
    ]
    return names + [name.replace("in_", f"{part}_") for name in names if "in_proj_weight" in name for part in "qkv"]


def both_ways(encoder, plain, tower, prompts, among=None):
    """Ours and the plain model's, with every output flattened into one tensor."""
    if tower == "text":
        rows = [context_row(4, n) if prompts.context is not None else tokens.fill("a photo of {}.", n) for n in CLASSES]
        theirs = plain.text(rows if among is None else [rows[row] for row in among], prompts, normalise=False)
        return encoder.texts(Texts(rows), prompts, normalise=False, among=among), theirs
    pixels = torch.randn(5, 3, 32, 32)
    images, stream = encoder.images(pixels, prompts), plain.outputs(pixels, prompts)
    pairs = [(images.raw, plain.image(pixels, prompts, normalise=False))]
    pairs += [(images.prompt_outputs, stream[:, 1 : 1 + prompts.positions])] if prompts.read else []
    pairs += [(images.patch_outputs, stream[:, -16:])] if prompts.patches else []
    return (torch.cat([tensor.flatten() for tensor in side]) for side in zip(*pairs))


@pytest.mark.parametrize("low_rank", [False, True], ids=["replaced", "low rank"])
@pytest.mark.parametrize("tower", ["text", "image"])
def test_each_of_clips_weights_can_be_the_methods(backbone, plain, tower, low_rank):
    encoder = make_encoder(backbone)
    for name in weight_names(plain, tower):
        if ".resblocks.0." not in name:
            prompts = Prompts(weights={name: change_of(plain, name, low_rank)})
            assert_same_function(*both_ways(encoder, plain, tower, prompts), prompts.tensors(), 3e-5)
    encoder.clip.require_intact()


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("tower", ["text", "image"])
def test_random_combinations(encoder, plain, tower, seed):
    draw = random.Random(f"{seed} {encoder.chunk_tokens} {encoder.budget}")
    among = torch.tensor(draw.sample(range(len(CLASSES)), 7)) if tower == "text" and draw.random() < 0.5 else None
    encoder.fixed_shapes, rows = (
        draw.random() < 0.5,
        5 if tower == "image" else len(CLASSES if among is None else among),
    )
    names = [name for name in draw.sample(weight_names(plain, tower), 5) if name != "token_embedding.weight"]
    prompts = replace(
        DEEP[draw.choice([*DEEP])](rows),
        weights={name: change_of(plain, name, draw.random() < 0.5) for name in names if "in_proj_weight" not in name},
        adapters={draw.randrange(3): adapter()},
        read=tower == "image" and draw.random() < 0.5,
        patches=tower == "image" and draw.random() < 0.5,
    )
    assert_same_function(*both_ways(encoder, plain, tower, prompts, among), prompts.tensors(), 3e-5)


@pytest.mark.parametrize("tower", ["text", "image"])
def test_unequal_prompts_and_reading_a_context(encoder, plain, tower):
    for layers_ in ({}, {1: v(2), 2: v(4)}, {0: v(4), 1: v(2), 2: v(3)}):
        prompts = Prompts(v(4), layers_, read=tower == "image")
        assert_same_function(*both_ways(encoder, plain, tower, prompts), prompts.tensors())


def test_a_pass_over_the_images_for_each_context(encoder, plain):
    pixels, contexts = torch.randn(5, 3, 32, 32), v(3, 2)
    expected = torch.stack([plain.image(pixels, Prompts(context)) for context in contexts])
    assert_same_function(encoder.images(pixels, Prompts.each(contexts)).features, expected, [contexts])


def test_second_derivatives_of_the_image_tower(encoder, plain):
    name = "visual.transformer.resblocks.1.mlp.c_fc.weight"
    pixels, prompts = torch.randn(3, 3, 32, 32), Prompts(v(2), weights={name: change_of(plain, name, False)})

    def gradient(features):
        return torch.autograd.grad((10 * features).logsumexp(1).sum(), prompts.context, create_graph=True)[0]

    with sdpa_kernel(SDPBackend.MATH):
        expected = gradient(plain.image(pixels, prompts))
    assert_same_function(
        gradient(encoder.images(pixels, prompts, second_order=True).features), expected, prompts.tensors(), 1e-4
    )


def test_under_dropout_rows_share_nothing_and_a_replay_repeats_its_mask(encoder, plain):
    """The gradient is that of the value that was returned, as a finite difference under the same seed shows."""
    name, texts = "transformer.resblocks.0.attn.v_proj_weight", Texts([tokens.fill("a photo of {}.", "cat")] * 12)
    up, down = 0.1 * torch.randn(128, 2), 0.1 * torch.randn(2, 128)
    direction, probe = torch.randn_like(up), torch.randn(12, 24)

    def features(step):
        torch.manual_seed(1)
        return encoder.texts(texts, Prompts(weights={name: LowRank(up + step * direction, down, 0.5)}))

    step = torch.zeros((), requires_grad=True)
    (features(step) * probe).sum().backward()
    ahead, behind = (features(torch.tensor(s, requires_grad=True)) for s in (1e-2, -1e-2))
    assert step.grad.item() == pytest.approx(((ahead - behind) * probe).sum().item() / 2e-2, rel=0.02)
    assert len(ahead.detach().unique(dim=0)) == 12


def test_what_a_request_leaves_frozen(backbone, plain):
    clip, norm = load_clip(backbone, CPU), torch.ones(128)
    depths = {"visual.ln_pre.bias": -1, "visual.transformer.resblocks.1.ln_2.bias": 1, "visual.ln_post.bias": 2}
    assert {name: clip.vit.frozen_depth(Prompts(weights={name: norm})) for name in depths} == depths
    for prompts, message in (
        (Prompts(weights={"visual.ln_pots.bias": norm}), "Did you mean visual.ln_post.bias"),
        (Prompts(weights={"visual.ln_post.bias": norm[:5]}), r"shape \(128,\)"),
        (Prompts(layers={3: v(2)}), "from 0 to 2"),
        (Prompts(updates={1: mix()}), "needs prompts below"),
    ):
        with pytest.raises(Refusal, match=message):
            clip.vit.frozen_depth(prompts)
