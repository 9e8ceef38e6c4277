"""The later baselines against numbers from their official code, on OpenAI's ViT-B/16."""

import json
from pathlib import Path

import official
import pytest
import torch
import trees
from support import FITTED, weights

from vlprompt.engine import command
from vlprompt.engine.method import Batch
from vlprompt.runs import checkpoint

EXPECTED = json.loads((Path(__file__).parent / "data/official.json").read_text())


@pytest.mark.real
@pytest.mark.parametrize("name", EXPECTED)
def test_scores_loss_and_gradients_are_the_official_ones(name, float64, tmp_path):
    """In float32, some processors' kernels round the gradients of image prompts by more than the tolerance."""
    expected = EXPECTED[name]
    learned = {key: official.weight(key, shape) for key, (shape, *_) in expected["learned"].items()}
    state = learned | {key: torch.zeros(1) for key in expected["others"]}  # the official files also hold these
    checkpoint.write(tmp_path / "run" / expected["folder"] / "model.pth.tar-5", {"state_dict": state, "epoch": 5})
    trees.split_file(tmp_path, official.DATASET, official.CLASSES)
    words = ["--root", str(tmp_path), "--trainer", name, "--dataset-config-file", official.DATASET]
    trainer = command.build_trainer(command.parse(words))
    if "initial_norms" in expected:
        assert trainer.model.method.ctx.norm(dim=-1).tolist() == pytest.approx(expected["initial_norms"], abs=1e-5)
    trainer.load_model(tmp_path / "run")
    method, pixels = trainer.model.method.double(), official.pixels().double()
    assert method.checkpoint_folder == expected["folder"]
    official.assert_scores(trainer.model_inference(pixels).float(), expected["scores"])

    losses = method(Batch(trainer.model.images(pixels, True), torch.tensor(official.LABELS), trainer.classes)).losses
    method.backward(losses)
    assert sum(losses.values()).item() == pytest.approx(expected["loss"], abs=1e-4)
    ours = {id(tensor): key for key, tensor in method.from_official(state, trainer.classes.listed).items()}
    for key, (_, norm, along) in expected["learned"].items():
        gradient = method.get_parameter(ours[id(learned[key])]).grad
        assert official.summary(key, gradient) == pytest.approx([norm, along], abs=1e-4 * norm + 1e-9), key

    if "new_scores" in expected:
        trainer.classes.trained = False
        official.assert_scores(trainer.model_inference(pixels).float(), expected["new_scores"])


@pytest.mark.parametrize(("other", "result"), [([-1.0, 1.0], [0.5, 0.5]), ([1.0, 1.0], [1.0, 0.0])])
def test_prograd_drops_only_an_opposing_component(runs, other, result):
    method = runs.trainer("ProGrad").model.method
    method.backward({"ce": method.ctx[0, 0], "kl": method.ctx[0, :2] @ torch.tensor(other)})
    assert method.ctx.grad[0, :2].tolist() == pytest.approx(result)


def test_promptsrc_ends_on_the_gaussian_average_of_its_epochs(runs):
    """With a mean far past the end, the average is the last epoch, which shows each epoch's own prompts."""
    unaveraged = runs.train("PromptSRC", "last", {"GPA_MEAN": 1000, "TRAIN.CHECKPOINT_FREQ": 1})
    epochs = [checkpoint.read_from_run(unaveraged, epoch)[1]["state_dict"] for epoch in (1, 2, 3)]
    gauss = torch.exp(-0.5 * (torch.tensor([1, 2, 3]) - FITTED["PromptSRC"]["GPA_MEAN"]) ** 2)
    averaged = weights(runs.train("PromptSRC"))
    for key in ("ctx", "text.1", "image.0", "image.1"):
        torch.testing.assert_close(averaged[key], sum(w * epoch[key] for w, epoch in zip(gauss, epochs)) / gauss.sum())


def test_mmrl_mixes_its_heads_on_the_training_classes_alone(runs):
    run, uses = runs.train("MMRL"), []
    for options, dataset in (({}, "eurosat"), ({"DATASET.SUBSAMPLE_CLASSES": "new"}, "eurosat"), ({}, "dtd")):
        trainer, pixels = runs.trainer("MMRL", options=options, dataset=dataset), torch.randn(2, 3, 32, 32)
        trainer.load_model(run)
        before = trainer.model_inference(pixels)
        trainer.model.method.proj_rep.data.neg_()
        uses.append(not torch.equal(before, trainer.model_inference(pixels)))
    assert uses == [True, False, False]


def test_tcp_uses_its_large_adam_eps(runs):
    optimization = runs.trainer("TCP").loop.step.optimization
    optimization.start_epoch(0)
    assert optimization.optimizer.defaults["eps"] == 1e-3
