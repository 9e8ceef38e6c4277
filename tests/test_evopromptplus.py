"""EvoPromptPlus's scores, against their description in docs/methods.md."""

from dataclasses import replace

import pytest
import torch
from support import result

from vlprompt.backbone import tokens
from vlprompt.trainers.evoprompt import EvoPrompt
from vlprompt.trainers.evopromptplus import SCORING


@pytest.fixture
def trained(runs):
    (trainer := runs.trainer("EvoPromptPlus")).train()
    with torch.no_grad():
        yield trainer.experiment, trainer.model.images(torch.randn(6, 3, 32, 32))


def scores(experiment, images, classes, **options):
    experiment.model.method.opt.update(options)
    return experiment.model.scorer(classes)(images)


@pytest.mark.parametrize(("full_from", "weight"), [(50, 0.4), (2, 5.0)])
def test_it_trains_as_evoprompt_with_a_weight_that_grows_with_the_classes(runs, full_from, weight):
    ours = runs.train("EvoPromptPlus", "ours", {"KCL_CLASSES": full_from})
    theirs = runs.train("EvoPrompt", "theirs", {"KCL_WEIGHT": weight, "RANK_EPOCHS": None})
    assert result(ours)["history"] == result(theirs)["history"]


def test_with_every_addition_off_it_scores_as_evoprompt(trained):
    experiment, images = trained
    classes = experiment.classes("all")
    expected = EvoPrompt.scorer(experiment.model.method, classes)(images)
    torch.testing.assert_close(scores(experiment, images, classes, **dict.fromkeys(SCORING, 0)), expected)


@pytest.mark.parametrize("same_dataset", [True, False])
def test_new_classes_have_mixed_texts_and_images_less_the_shots_mean(trained, plain, same_dataset):
    experiment, images = trained
    method, listed = experiment.model.method, experiment.classes("new").listed
    classes = experiment.model.bind(listed if same_dataset else replace(listed, dataset="Other"))

    rows = [tokens.fill(listed.template, name) for name in listed.names]
    text = 0.7 * plain.text(rows, method.text_prompts(classes)) + 0.3 * plain.text(rows)

    centred = images.features - 0.7 * same_dataset * method.shots.images().features.mean(0)
    expected = plain.logit_scale.exp() * centred @ text.T
    ours = scores(experiment, images, classes, FROZEN_TEXT=0.3, CENTRE=0.7)
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-4)


def test_the_head_moves_no_probability_between_trained_and_new_classes_in_any_order(trained):
    experiment, images = trained
    listed = experiment.classes("all").listed
    classes = experiment.model.bind(replace(listed, names=listed.names[::-1]))
    without, whole = (scores(experiment, images, classes, HEAD_WEIGHT=w).softmax(1) for w in (0, 1))
    torch.testing.assert_close(whole[:, :4], without[:, :4])
    assert (whole[:, 4:] - without[:, 4:]).abs().max() > 0.01
    in_order = scores(experiment, images, experiment.classes("all")).softmax(1)
    torch.testing.assert_close(whole.flip(1), in_order, atol=1e-4, rtol=1e-3)
