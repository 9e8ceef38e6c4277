"""TRAIN.COMPILE: whole steps, few graphs, and the same training."""

from functools import partial

import pytest
import torch
from support import result, weights
from torch._dynamo.backends.debugging import aot_eager


@pytest.fixture
def graphs(monkeypatch):
    """torch.compile fails at a graph break, and traces forward and backward without generating code."""
    found = []
    compile_, backend = torch.compile, lambda graph, inputs: found.append(graph) or aot_eager(graph, inputs)
    monkeypatch.setattr(torch, "compile", partial(compile_, fullgraph=True, backend=backend))
    yield found
    torch.compiler.reset()


@pytest.mark.parametrize(
    ("name", "options", "most"),
    [
        ("KgCoOp", {}, 1),
        ("EvoPrompt", {"OPTIM.MAX_EPOCH": 7, "RANKS": [4, 2], "RANK_EPOCHS": [4]}, 2),  # one for each rank
        ("MMTP", {"TASKS": 6, "DATASET.SUBSAMPLE_CLASSES": "all"}, 2),  # one for each stage
    ],
)
def test_a_compiled_run_is_the_plain_one_in_few_graphs(runs, graphs, name, options, most):
    options = options | {"OPTIM.NAME": "sgd"} | ({"OUTER_OPTIM": "sgd"} if name == "MMTP" else {})
    plain, compiled = (runs.train(name, str(on), options | {"TRAIN.COMPILE": on}) for on in (False, True))
    assert 1 <= len(graphs) <= most
    torch.testing.assert_close(weights(compiled), weights(plain), rtol=1e-3, atol=1e-5)
    assert result(compiled)["history"][-1] == pytest.approx(result(plain)["history"][-1], rel=1e-4)


def test_steps_that_are_replayed_to_fit_the_memory_run_as_written(runs, graphs):
    options = {"OPTIM.NAME": "sgd", "OUTER_OPTIM": "sgd", "TRAIN.MEMORY_GB": 0.001}
    plain, compiled = (runs.train("MMTP", str(on), options | {"TRAIN.COMPILE": on}) for on in (False, True))
    assert not graphs
    torch.testing.assert_close(weights(compiled), weights(plain), rtol=1e-3, atol=1e-5)
