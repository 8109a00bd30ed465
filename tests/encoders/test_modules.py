"""What `probe.load` gives."""

import re
from pathlib import Path

import pytest
import torch
from torch import nn

import probe
from probe.errors import ProbeError

MAZE_AGENT = Path(__file__).parents[2] / "checkpoints" / "example-fta.pt"


def small():
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU())


@pytest.mark.parametrize(
    ("encoder", "assume", "right", "wrong", "wanted"),
    [
        (small, {}, (2, 4), (2, 5), "(N, 4)"),
        (small, {}, (2, 4), (4,), "(N, 4)"),
        (small, {}, (2, 4), (2, 3, 4), "(N, 4)"),
        (small, {"mean": "1,2,3,4"}, (2, 4), (2, 5), "(N, 4)"),
        (MAZE_AGENT, {}, (2, 15, 15, 3), (2, 7, 7, 3), "(N, 3, 15, 15) or (N, 15, 15, 3)"),
        (MAZE_AGENT, {}, (2, 3, 15, 15), (15, 15, 3), "(N, 3, 15, 15) or (N, 15, 15, 3)"),
    ],
)
def test_observations_of_another_shape_are_told_the_right_one(encoder, assume, right, wrong, wanted):
    module = probe.load(encoder() if callable(encoder) else encoder, assume=assume)
    assert module(torch.ones(right)).shape == (2, module.features_dim)
    with pytest.raises(ProbeError, match=re.escape(f"of shape {wanted}, and not {wrong}.")):
        module(torch.ones(wrong))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", ["pt", "pt2"])
def test_a_saved_program_gives_its_features_and_can_learn(kind, tmp_path):
    own, rows, path = small(), torch.randn(5, 4), tmp_path / f"program.{kind}"
    if kind == "pt2":
        torch.export.save(torch.export.export(own, (rows,)), path)
    else:
        torch.jit.script(own).save(path)
    module = probe.load(path, trust=True).train()
    torch.testing.assert_close(module(rows), own(rows))
    assert not module.training and not module(rows).requires_grad
    for network in (own, module.requires_grad_()):
        network(rows).sum().backward()
    torch.testing.assert_close(next(module.parameters()).grad, own[0].weight.grad)


def test_a_live_module_is_left_free_to_learn():
    own, rows = small(), torch.randn(5, 4)
    module, before = probe.load(own), own(rows).detach()
    assert own.training and all(weight.requires_grad for weight in own.parameters())
    own[0].bias.data += 1
    torch.testing.assert_close(module(rows), before)
