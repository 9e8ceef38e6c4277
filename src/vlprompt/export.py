"""`vlprompt export`: a classifier as one file, which is checked against our own scores before it takes its name."""

from __future__ import annotations

import io
import json
import logging
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import replace
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vlprompt.errors import Refusal, needing, require
from vlprompt.files import write_atomically
from vlprompt.predict import Classifier
from vlprompt.runs import checkpoint
from vlprompt.runs.record import Json

KEY = "vlprompt"  # of the description, in ONNX's metadata and among a program's extra files
SUFFIXES = {"onnx": ".onnx", "torch": ".pt2", "safetensors": ".safetensors"}
TOLERANCE = 1e-3
Served = Callable[[Tensor], Tensor]


class Serving(nn.Module):
    """uint8 pixels [images, side, side, 3] to probabilities, by the code that trained and scored the model."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        model = classifier.model
        prompts, self._with_frozen = model.method.image_prompts(), model.method.scores_frozen_images
        self._prompts = prompts.with_tensors(tensor.detach().clone() for tensor in prompts.tensors())
        self._encoder, self._score = model.encoder, classifier.score

    def forward(self, pixels: Tensor) -> Tensor:
        return self._score(self._encoder.images(pixels, self._prompts, self._with_frozen)).softmax(1)


def description(classifier: Classifier) -> Json:
    model = classifier.model
    return {
        "classes": classifier.classes,
        "side": model.clip.image.resolution,
        "resize": "squash" if model.clip.weights.squash else "shortest",
        "interpolation": model.cfg.INPUT.INTERPOLATION,
        "mean": model.cfg.INPUT.PIXEL_MEAN,
        "std": model.cfg.INPUT.PIXEL_STD,
        "method": model.trained.trainer,
    }


def export(classifier: Classifier, kind: str, path: Path, log: Callable[[str], None]) -> None:
    require(path.suffix == SUFFIXES[kind], f"A file of the format {kind} must end in {SUFFIXES[kind]}, unlike {path}.")
    require(not path.exists(), f"{path} exists. Remove it, or choose another name.")
    side, generator = classifier.model.clip.image.resolution, torch.Generator().manual_seed(0)
    coarse = 255 * torch.rand(4, 3, 7, 7, generator=generator)
    images = F.interpolate(coarse, (side, side), mode="bilinear").to(torch.uint8)
    expected, pixels = classifier(images), images.permute(0, 2, 3, 1).contiguous()
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, path.name)
        served = {"onnx": _onnx, "torch": _program, "safetensors": _learned}[kind](
            classifier, pixels[:2].clone(), draft
        )
        found = torch.cat([served(part) for part in pixels.split([1, 3])])
        # Small probabilities are compared by their logarithms, or a confident model would pass whatever it did.
        gap, logs = (
            (a - b).abs().max() for a, b in ((found, expected), ((found + 1e-20).log(), (expected + 1e-20).log()))
        )
        require(
            gap <= TOLERANCE and logs <= 0.05,
            f"The exported model differs from ours by {gap:.1e}, so it was not written.",
        )
        write_atomically(path, draft.read_bytes())
    log(f"Wrote {path} ({path.stat().st_size / 1e6:,.1f} MB). Its probabilities are ours to {gap:.0e}.")


def _learned(classifier: Classifier, pixels: Tensor, path: Path) -> Served:
    """It keeps which images were trained on by their digests, and not their names or their folder."""
    model = classifier.model
    trained = replace(model.trained, data=replace(model.trained.data, place=model.trained.data.place and "elsewhere"))
    seen = {content: [name, ""] for content, (name, _) in classifier.seen.items()}
    own = {"vlprompt": trained.as_json(), "seen": seen, "served": classifier.served}
    checkpoint.write_exported(path, model.checkpoint() | own)
    loaded = Classifier(path, backbone=model.clip.name, device="cpu")
    return lambda batch: loaded(batch.permute(0, 3, 1, 2))


def _traced(classifier: Classifier, pixels: Tensor) -> torch.export.ExportedProgram:
    model = classifier.model
    method, name = model.method.requires_grad_(False), model.trained.trainer
    reason = method.cannot_export or ("it works on the pixels itself" * bool(method.needs_pixels or method.extra_views))
    require(not reason, f"{name} cannot be exported as a graph, since {reason}. --format safetensors works.")
    model.clip.prepare(model.encoder.dtype)
    model.encoder.chunk_tokens = None
    with _library_at_work(name), torch.no_grad():
        return torch.export.export(Serving(classifier).eval(), (pixels,), dynamic_shapes=({0: torch.export.Dim.AUTO},))


def _program(classifier: Classifier, pixels: Tensor, path: Path) -> Served:
    program = _traced(classifier, pixels)
    with _library_at_work(classifier.model.trained.trainer):
        torch.export.save(program, path, extra_files={KEY: json.dumps(description(classifier))})
        return torch.export.load(path).module()


def _onnx(classifier: Classifier, pixels: Tensor, path: Path) -> Served:
    with needing("onnx", "--format onnx"):
        import onnxruntime
        import onnxscript  # noqa: F401
    program = _traced(classifier, pixels)
    with _library_at_work(classifier.model.trained.trainer):
        graph = torch.onnx.export(program, input_names=["pixels"], output_names=["probabilities"], dynamo=True)
        assert graph
        graph.model.graph.metadata_props.clear()
        for node in graph.model.graph.all_nodes():
            node.metadata_props.clear()  # tracebacks, with the paths of this installation
        graph.model.metadata_props[KEY] = json.dumps(description(classifier))
        graph.save(path, external_data=False)
    require(len([*path.parent.iterdir()]) == 1, "This model is too large for one ONNX file. Use --format torch.")
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda batch: torch.from_numpy(session.run(None, {"pixels": batch.numpy()})[0])


@contextmanager
def _library_at_work(method: str) -> Iterator[None]:
    """torch's exporters say much about their own workings, and fail with many kinds of error."""
    level = logging.root.manager.disable
    try:
        logging.disable(logging.WARNING)
        with warnings.catch_warnings(), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    except Exception as error:
        cause = next(iter(str(error).strip().splitlines()), "")
        raise Refusal(
            f"torch {torch.__version__} cannot export {method}: {type(error).__name__}: {cause} Its scorer must be "
            "tensor operations that do not branch on values. --format safetensors works."
        ) from error
    finally:
        logging.disable(level)
