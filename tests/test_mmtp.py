"""MMTP against a literal transcription of its paper's equations, finite differences and KgCoOp."""

import copy
import itertools
import random

import pytest
import torch
import torch.nn.functional as F
import trees
from support import refused, result, weights
from torch.nn.attention import SDPBackend, sdpa_kernel

import vlprompt
from vlprompt.backbone import tokens
from vlprompt.backbone.prompts import Prompts
from vlprompt.engine.images import Images
from vlprompt.engine.method import Batch

ALL = {"DATASET.SUBSAMPLE_CLASSES": "all", "INNER_LR": 0.02}  # a long inner step, so that its Hessian matters


def batch_of(trainer, epoch, dtype=torch.float32):
    labels = [sample.label for sample in trainer.task.samples("train")]
    draw = trainer.model.method.draws(epoch, labels, random.Random(0))[0]
    features = F.normalize(torch.randn(len(draw.indices), 24, dtype=dtype), dim=-1)
    return Batch(Images(features), torch.tensor([labels[i] for i in draw.indices]), trainer.classes, draw.plan)


def literal_loss(plain, theta, batch, side, opt):
    among = list(range(len(batch.classes))) if side.among is None else side.among.tolist()
    names = [batch.classes.listed.names[label].replace("_", " ") for label in among]
    images = batch.images.features[side.images][side.drawn].double()
    y = [among.index(label) for label in batch.labels[side.images][side.drawn]]
    rows = [tokens.row(range(-1, -9, -1), tokens.encode(f"{name}.")) for name in names]
    w = [plain.text(rows, Prompts(prompt)) for prompt in theta]
    w_clip = plain.text([tokens.fill("a centered satellite photo of {}.", name) for name in names])
    p = [(plain.logit_scale.exp() * images @ features.T).softmax(1) for features in w]  # Eq. 4
    cls = sum(-each[range(len(y)), y].log().mean() for each in p) / len(p)  # Eq. 5
    pairs = list(itertools.combinations(p, 2))
    sim = sum(F.cosine_similarity(a, b).mean() for a, b in pairs) / len(pairs)  # Eq. 6
    kg = sum((features - w_clip).square().sum() for features in w) / (len(among) * len(w))  # Eq. 7
    return cls + opt.SIM_WEIGHT * sim + opt.KG_WEIGHT * (kg if opt.KG_DISTANCE == "squared" else kg / 2)  # Eq. 8


@pytest.mark.parametrize(
    ("epoch", "options"),
    [
        (0, {}),
        (0, {"KG_DISTANCE": "squared", "SCORE_ALL_CLASSES": False, "DATALOADER.TRAIN_X.BATCH_SIZE": 24}),
        (2, {}),
        (2, {"DATALOADER.TRAIN_X.BATCH_SIZE": 24}),  # the sides are filled up
        (2, {"TRAIN.MEMORY_GB": 0.001}),
        (2, {"TASK_SPLIT": "images", "TRAIN.MEMORY_GB": 0.001}),
        (2, {"SECOND_ORDER": False}),
    ],
    ids=str,
)
def test_loss_and_gradient_are_the_papers(runs, plain, epoch, options):
    trainer = runs.trainer("MMTP", options=ALL | options)
    method, batch, plain = trainer.model.method, batch_of(trainer, epoch), copy.deepcopy(plain).double()
    ours = sum(method(batch).losses.values())
    ours.backward()

    theta = stepped = method.ctx.detach().double().requires_grad_()
    with sdpa_kernel(SDPBackend.MATH):
        if epoch:  # Eq. 11
            support = literal_loss(plain, theta, batch, batch.plan[0], method.opt)
            stepped = theta - 0.02 * torch.autograd.grad(support, theta, create_graph=method.opt.SECOND_ORDER)[0]
        theirs = literal_loss(plain, stepped, batch, batch.plan[-1], method.opt)
        theirs.backward()
    assert ours.item() == pytest.approx(theirs.item(), rel=1e-5)
    assert (method.ctx.grad - theta.grad).norm() < 1e-4 * theta.grad.norm()


@pytest.mark.parametrize(
    ("options", "exact"), [({}, True), ({"TRAIN.MEMORY_GB": 0.001}, True), ({"SECOND_ORDER": False}, False)]
)
def test_the_meta_gradient_passes_finite_differences(runs, float64, options, exact):
    trainer = runs.trainer("MMTP", options=ALL | options)
    method, batch = trainer.model.method.double(), batch_of(trainer, 2, torch.float64)
    start, direction = method.ctx.data, torch.randn_like(method.ctx)

    def loss(step):
        method.ctx.data = start + step * direction
        return sum(method(batch).losses.values())

    numeric = (loss(1e-7) - loss(-1e-7)).item() / 2e-7
    loss(0).backward()
    assert ((method.ctx.grad * direction).sum().item() == pytest.approx(numeric, rel=1e-6)) == exact


def test_one_prompt_follows_kgcoop_step_for_step(runs):
    whole_set = {"DATALOADER.TRAIN_X.BATCH_SIZE": 12, "OPTIM.MAX_EPOCH": 10}  # so that each epoch is one step
    recipe = ["--config-file", "configs/trainers/MMTP/ablations/baseline.yaml"]
    for name, options in (("one step", whole_set), ("several", {})):
        ours = runs.train("MMTP", f"mmtp {name}", {**options, "META_EPOCHS": None, "TASKS": None}, recipe)
        theirs = runs.train("KgCoOp", f"kgcoop {name}", options)
        losses = [[epoch["loss"] for epoch in result(run)["history"]] for run in (ours, theirs)]
        assert losses[0] == pytest.approx(losses[1], rel=1e-6)
        torch.testing.assert_close(weights(ours)["ctx"][0], weights(theirs)["ctx"])


LABELS = [label for label in range(7) for _ in range(5)]


def draws(runs, epoch, **options):
    options |= {"TASKS": 25, "DATALOADER.TRAIN_X.BATCH_SIZE": 12}
    method = runs.trainer("MMTP", options=options).model.method
    return [draw for seed in range(20) for draw in method.draws(epoch, LABELS, random.Random(seed))]


def test_stage_1_draws_a_random_number_of_classes(runs):
    drawn = draws(runs, 0, SCORE_ALL_CLASSES=False)
    assert {len(draw.plan[0].among) for draw in drawn} == {2, 3, 4, 5, 6, 7}
    assert [(draw.indices, draw.plan[0].among) for draw in draws(runs, 0)] == [(draw.indices, None) for draw in drawn]
    for indices, (side,), *_ in drawn:
        assert {LABELS[i] for i in indices} <= set(side.among.tolist())
        assert len(set(indices)) == min(12, 5 * len(side.among))


def test_class_tasks_are_disjoint_halves(runs):
    drawn = draws(runs, 2, TASKS_PER_UPDATE=10)
    assert {len(draw.plan[0].among) for draw in drawn} == {3, 4}
    assert [number for number, draw in enumerate(drawn[:25], 1) if draw.update] == [10, 20, 25]
    for indices, sides, *_ in drawn:
        assert sorted(sides[0].among.tolist() + sides[1].among.tolist()) == list(range(7))
        assert all({LABELS[i] for i in indices[side.images]} <= set(side.among.tolist()) for side in sides)


def test_image_tasks_share_the_classes_and_no_image(runs):
    for indices, (support, query), *_ in draws(runs, 2, TASK_SPLIT="images"):
        assert support.among is query.among is None
        assert len(set(indices)) == len(indices) == 24


def test_stage_2_has_its_own_optimizer_and_cosine(runs):
    trainer = runs.trainer("MMTP", options={"OPTIM.MAX_EPOCH": 5, "OPTIM.NAME": "sgd", "OPTIM.LR": 0.002})
    rates, optimizers = [], []
    for epoch in range(5):
        trainer.loop.step.optimization.start_epoch(epoch)
        rates.append(trainer.loop.step.optimization.rate)
        optimizers.append(trainer.loop.step.optimization.optimizer)
    assert rates == pytest.approx([1e-5, 2e-3, 1.5e-3, 3.5e-3, 1.75e-3])
    assert optimizers[0] is optimizers[2] is not optimizers[3] is optimizers[4]
    assert isinstance(optimizers[0], torch.optim.SGD) and isinstance(optimizers[3], torch.optim.Adam)


def test_predictions_average_probabilities_or_use_one_prompt(runs, root):
    run = runs.train("MMTP")
    classifier, images = vlprompt.load(run), root / "eurosat/2750/c0"
    logits = 12.182494 * classifier.image_features(images) @ classifier.class_features().mT
    torch.testing.assert_close(classifier(images), logits.softmax(-1).mean(0))  # Eq. 9
    trainer = runs.trainer("MMTP", options={"TEST_PROMPT": 2})
    trainer.load_model(run)
    scores = trainer.model.method.scorer(trainer.classes)(Images(classifier.image_features(images)))
    torch.testing.assert_close(scores.softmax(1), logits[1].softmax(-1))


def test_what_mmtp_cannot_use_is_refused(runs, tmp_path):

    few = trees.class_folders(tmp_path / "few", ("cat", "dog", "fox"))
    with refused("4 or more, not 3"):
        runs.train("MMTP", options=ALL, dataset="folder", root=few)
    with refused("2 or more shots"):
        runs.train("MMTP", options={"TASK_SPLIT": "images", "DATASET.NUM_SHOTS": 1})
    with refused("covers both"):
        runs.train("MMTP", options={"META_EPOCHS": 3})
    with refused("one length"):
        runs.train("MMTP", options={"PHRASES": ["a photo", "an image", "art"]})
    assert not (tmp_path / "run").exists()
