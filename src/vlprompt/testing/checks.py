"""What every method must do. Each check raises an AssertionError that says what to mend."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from vlprompt.engine import evaluation, model
from vlprompt.engine.method import Method
from vlprompt.engine.registry import methods, register
from vlprompt.engine.trainer import Trainer
from vlprompt.errors import Refusal, unknown
from vlprompt.predict import Classifier
from vlprompt.runs import checkpoint
from vlprompt.runs.record import Json
from vlprompt.testing.bench import Bench

RISE = 20  # points of accuracy
GENTLE = {"OPTIM.NAME": "sgd", "OPTIM.LR": 0.002, "OPTIM.NEW_LR": 0.002, "OPTIM.WARMUP_EPOCH": 0}


def _expect(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _result(trainer: Trainer) -> tuple[float, list[Json]]:
    result = trainer.folder.result()
    assert result
    return result.accuracy, result.history


def _weights(trainer: Trainer) -> dict[str, Tensor]:
    return dict(trainer.model.method.state_dict())


def _gap(ours: Trainer, theirs: Trainer, start: Trainer) -> float:
    """How far two trainings end from each other, as a share of how far the second has moved."""
    first, second, before = (dict(each.model.method.named_parameters()) for each in (ours, theirs, start))
    names = [name for name in before if name in first and first[name].shape == before[name].shape]
    gap, moved = (sum(float((a[n] - second[n]).detach().square().sum()) for n in names) for a in (first, before))
    return float((gap / moved) ** 0.5) if moved else gap


def _has_dropout(trainer: Trainer) -> bool:
    """The towers' masks follow the chunks and the dtype."""
    method = trainer.model.method.train()
    with suppress(Refusal):
        return method.image_prompts().has_dropout or method.text_prompts(trainer.classes).has_dropout
    return False


def scores_new_classes(bench: Bench) -> None:
    new = bench.trainer(
        "new", {"DATASET.SUBSAMPLE_CLASSES": "new"}, "--eval-only", "--model-dir", bench.usual.folder.path
    )
    try:
        new.train()
    except Refusal:
        if not bench.usual.model.method.class_specific:
            raise
    else:
        _expect(new.task.classnames != bench.usual.task.classnames, "It scored its own classes again.")


def raises_accuracy(bench: Bench) -> None:
    """With Adam, since a recipe's rate is for the real CLIP."""
    if not bench.method.learns:
        return
    experiment = bench.trainer("untrained").experiment
    before = evaluation.predict(experiment, "base", experiment.scored("base", "test")).figures()["accuracy"]
    reached = []
    for rate, epochs in ((0.003, 8), (0.02, 24), (0.003, 24), (0.0005, 8)):
        changes = {"OPTIM.NAME": "adam", "OPTIM.LR": rate, "OPTIM.NEW_LR": rate, "OPTIM.WARMUP_EPOCH": 0}
        reached.append(_result(bench.trained(f"{epochs} at {rate}", changes | {"OPTIM.MAX_EPOCH": epochs}))[0])
        if reached[-1] >= min(100, before + RISE):
            return
    raise AssertionError(
        f"Training took its accuracy from {before:.0f}% to {max(reached):.0f}%. Does a gradient arrive?"
    )


class _Stopped(BaseException):
    pass


def resumes_exactly(bench: Bench) -> None:
    """It is stopped after each epoch, and starts without the cache."""

    def stop(figures: Json) -> None:
        raise _Stopped

    usual = bench.usual
    with patch.dict(os.environ, VLPROMPT_CACHE=str(bench.folder / "another cache")):
        for _ in range(len(_result(usual)[1]) + 1):
            resumed = bench.trainer("resumed")
            resumed.on_epoch = stop
            with suppress(_Stopped):
                resumed.train()
    differing = [name for name, tensor in _weights(usual).items() if not torch.equal(_weights(resumed)[name], tensor)]
    _expect(
        not differing and _result(resumed) == _result(usual),
        f"A resumed run ends otherwise than an unbroken one, in {differing or 'its figures'}. Keep all state in "
        "parameters and buffers, and take random numbers from torch or from the generator that `draws` is given.",
    )


def ignores_chunks_and_precision(bench: Bench) -> None:
    """Replaying changes nothing, and the GPU's dtypes change little, float16's loss scaling included."""
    if not bench.method.learns:
        return
    start, exact = bench.trainer("start", GENTLE), bench.trained("exact", GENTLE)
    most = 1.0 if _has_dropout(start) else 0.0
    tight = bench.trained("tight", GENTLE | {"TRAIN.MEMORY_GB": 0.0002})
    _expect(
        _gap(tight, exact, start) <= max(most, 0.01),
        "It learns something else in less memory. Does a function in its prompts use a tensor that is not among its "
        "`weights`, or draw random numbers?",
    )
    for dtype, share in ((torch.bfloat16, 0.5), (torch.float16, 0.1)):
        with (
            patch.object(model, "product_dtype", return_value=dtype),
            patch.object(torch.amp, "GradScaler", partial(torch.amp.GradScaler, init_scale=16)),
        ):
            half = bench.trained(str(dtype), GENTLE)
        _expect(_gap(half, exact, start) <= max(most, share), f"It learns something else in {dtype}.")
        _expect(not {torch.bfloat16, torch.float16} & {t.dtype for t in _weights(half).values()}, "Keep it in float32.")


def keeps_plain_checkpoints(bench: Bench) -> None:
    if bench.method.learns:
        path = checkpoint.read_from_run(bench.usual.folder.path, None)[0]
        described = torch.load(path, weights_only=True)["vlprompt"]
        _expect(described["classes"]["names"] == bench.usual.task.classnames, "Its checkpoint names other classes.")


def predicts_as_it_scored(bench: Bench) -> None:
    """From a moved folder, and whatever else is in an image's batch."""
    usual = bench.usual
    images = usual.experiment.scored("base", "test")
    with torch.no_grad():
        score = usual.model.scorer(usual.classes)
        scored = torch.cat([score(batch) for batch in usual.experiment.feed.testing(images)])
    classifier = Classifier(shutil.copytree(usual.folder.path, bench.folder / "else where"), device="cpu")
    paths = [sample.path for sample in images.samples]
    for message, scores in (
        ("A loaded run scores otherwise than its evaluation did. Is all of its state saved?", classifier.scores(paths)),
        ("An image's scores depend on the others in its batch.", torch.cat([*map(classifier.scores, paths)])),
    ):
        _expect(torch.allclose(scores, scored, rtol=1e-3, atol=1e-3), message)


CHECKS: dict[str, Callable[[Bench], None]] = {
    check.__name__: check
    for check in (
        *(scores_new_classes, raises_accuracy, resumes_exactly),
        *(ignores_chunks_and_precision, keeps_plain_checkpoints, predicts_as_it_scored),
    )
}


def check_method(
    method: type[Method], options: Mapping[str, Any] | None = None, *, blocks: int = 12, checks: Iterable[str] = CHECKS
) -> None:
    """Run the method on a tiny random CLIP, on the CPU, and raise an AssertionError at the first thing that is wrong.

    Args:
        method: its class.
        options: config keys for runs of three epochs on 4 classes. The method's own need no TRAINER prefix.
        blocks: of each tower. Their width is 64, and an image is 4 patches.
        checks: some of the names in `CHECKS`.
    """
    if methods().get(method.__name__) is not method:
        register(method)
    if strays := [name for name in checks if name not in CHECKS]:
        raise unknown("check", strays[0], CHECKS)
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, VLPROMPT_CACHE=f"{folder}/cache"):
        bench = Bench(method, options or {}, blocks, Path(folder))
        for name in checks:
            try:
                CHECKS[name](bench)
            except AssertionError as error:
                raise AssertionError(f"{method.__name__} fails {name}: {error}") from None
