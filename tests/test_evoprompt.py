"""EvoPrompt against a slow, literal transcription of its paper's equations."""

import copy

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from support import refused, result, weights

from vlprompt.backbone import tokens
from vlprompt.backbone.prompts import Prompts
from vlprompt.engine.method import Batch
from vlprompt.runs import checkpoint
from vlprompt.trainers.evoprompt import default_drops, geometric_loss, rank_at

ABLATIONS = [{}, {"PROJECTOR": "none"}, {"PROJECTOR": "per_layer"}, {"FULL_RANK": True}, {"EVOLVE": False}]
ABLATIONS += [{"KCL_WEIGHT": 0}, {"FGR_WEIGHT": 0}, {"TRAIN_SHARED": False}, {"FIRST_LAYER": 1}]


def literal_prompts(p, tower, opt):
    layers = {}
    for i, block in enumerate(range(opt.FIRST_LAYER - 1, 3)):
        if opt.PROJECTOR == "none":
            layers[block] = p[f"{tower}.prompts"][i]
            continue
        weight = p[f"{tower}.base"][i if opt.PROJECTOR == "per_layer" else 0]
        if not opt.EVOLVE:
            weight = weight + p[f"{tower}.a"][i] @ p[f"{tower}.b"][i]  # Eq. 7
        for t in range(3 if opt.EVOLVE else 0):
            term = f"{tower}.directions.{t}"
            product = p[f"{term}.b"][i] if opt.FULL_RANK else p[f"{term}.a"][i] @ p[f"{term}.b"][i]
            weight = weight + p[f"{term}.magnitude"][i] * product / torch.linalg.matrix_norm(product)  # Eq. 8, 9
        layers[block] = p["embedding"] @ weight  # Eq. 5
    return Prompts(layers=layers, insert=True)


def literal_loss(plain, p, opt, rows, pixels, labels):
    image = plain.image(pixels, literal_prompts(p, "image", opt))
    text = plain.text(rows, literal_prompts(p, "text", opt))
    scores = (plain.logit_scale.exp() * image @ text.T).exp()
    info_nce = -(scores[range(len(labels)), labels] / scores.sum(1)).log().mean()  # Eq. 4
    fgr = torch.trace(torch.cov(image.T) @ torch.cov(text[labels].T)) / 2  # Eq. 12
    image_term = (1 - F.cosine_similarity(image, plain.image(pixels))).mean()
    kcl = (image_term + (1 - F.cosine_similarity(text, plain.text(rows))).mean()) / 2  # Eq. 13
    return info_nce + opt.FGR_WEIGHT * fgr + opt.KCL_WEIGHT * kcl  # Eq. 14


@pytest.mark.parametrize("memory", [0, 0.0005], ids=["whole", "replayed"])
@pytest.mark.parametrize("options", ABLATIONS, ids=str)
def test_loss_and_every_gradient_are_the_papers(runs, plain, options, memory):
    trainer = runs.trainer("EvoPrompt", options={**options, "TRAIN.MEMORY_GB": memory})
    method = trainer.model.method
    for epoch in range(3):
        for parameter in method.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter) * parameter.requires_grad
        trainer.model.start_epoch(epoch)
    pixels, labels = torch.randn(6, 3, 32, 32), torch.tensor([0, 3, 1, 1, 2, 0])
    ours = sum(method(Batch(trainer.model.images(pixels, training=True), labels, trainer.classes)).losses.values())
    ours.backward()

    p = {name: value.detach().double().requires_grad_() for name, value in method.named_parameters()}
    rows = [tokens.fill("a centered satellite photo of {}.", name) for name in trainer.task.classnames]
    theirs = literal_loss(copy.deepcopy(plain).double(), p, method.opt, rows, pixels.double(), labels)
    theirs.backward()
    assert ours.item() == pytest.approx(theirs.item(), rel=1e-5)
    for name, parameter in method.named_parameters():
        frozen = name.endswith(("0.a", "0.b", "1.a", "1.b")) or (name.endswith("base") and not method.opt.TRAIN_SHARED)
        assert (parameter.grad is None) == frozen
        assert frozen or (parameter.grad - p[name].grad).norm() < 1e-4 * p[name].grad.norm(), name


def test_frozen_directions_never_move_and_their_magnitudes_do(runs):
    run = runs.train("EvoPrompt", options={"TRAIN.CHECKPOINT_FREQ": 1, "OPTIM.WEIGHT_DECAY": 0.1})
    saved = [checkpoint.read_from_run(run, epoch)[1] for epoch in (1, 2, 3)]
    last = saved[-1]["state_dict"]
    for epoch in (0, 1):
        for tower in ("text", "image"):
            term, then = f"{tower}.directions.{epoch}", saved[epoch]["state_dict"]
            assert torch.equal(then[f"{term}.a"], last[f"{term}.a"])
            assert torch.equal(then[f"{term}.b"], last[f"{term}.b"])
            assert not torch.equal(then[f"{term}.magnitude"], last[f"{term}.magnitude"])
    assert [last[f"text.directions.{epoch}.a"].shape[-1] for epoch in range(3)] == [8, 6, 4]
    # Old parameters keep their optimizer state: three steps an epoch since each began.
    assert {int(state["step"]) for state in saved[-1]["optimizer"]["state"].values()} == {3, 6, 9}
    assert result(run)["history"][-1]["magnitude/text/1"] == last["text.directions.0.magnitude"].mean().item()
    assert result(runs.evaluate("EvoPrompt", run, flags=["--load-epoch", 1]))["model"]["epoch"] == 1


def test_initial_weights_keep_their_history(runs):
    first = runs.train("EvoPrompt", "first")
    second = runs.train("EvoPrompt", "second", {"MODEL.INIT_WEIGHTS": first / "prompt_learner/model.pth.tar-3"})
    assert torch.equal(weights(first)["text.directions.2.b"], weights(second)["text.directions.2.b"])
    assert "text.directions.5.b" in weights(second)


def test_fgr_of_one_image_is_zero():
    assert geometric_loss(torch.randn(1, 8), torch.randn(1, 8)) == 0


@pytest.mark.parametrize(("epochs", "drops"), [(10, [4, 8]), (5, [3, 5]), (50, [16, 36]), (1, [2, 2])])
def test_default_rank_epochs(epochs, drops):
    assert default_drops([0.3, 0.7], epochs) == drops


@given(st.integers(1, 1000))
def test_the_rank_starts_high_and_falls_after_its_shares(epochs):
    ranks = [rank_at(epoch, [8, 6, 4], default_drops([0.3, 0.7], epochs)) for epoch in range(1, epochs + 1)]
    assert ranks == sorted(ranks, reverse=True)
    assert ranks.count(8) == -(-3 * epochs // 10)
    assert ranks.count(8) + ranks.count(6) == -(-7 * epochs // 10)


@pytest.mark.parametrize("options", [{"RANKS": [8, 4]}, {"RANK_EPOCHS": [3, 2]}, {"RANKS": [8, 0, 4]}])
def test_a_bad_rank_schedule_is_refused(runs, options):
    with refused("RANK_EPOCHS"):
        runs.train("EvoPrompt", options=options)
