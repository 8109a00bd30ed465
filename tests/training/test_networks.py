import pytest
import torch

from probe.networks.agent import MazeTrunk
from probe.networks.fta import FTA


def test_fta_worked_by_hand():
    z = torch.tensor([[0.05]], requires_grad=True)
    bins = FTA(eta=0.2)(z)[0]
    assert bins.nonzero()[:, 0].tolist() == [9, 10, 11]
    assert bins[9:12].tolist() == pytest.approx([0.95, 1, 0.85])
    slopes = [torch.autograd.grad(bins[k], z, retain_graph=True)[0].item() for k in range(8, 13)]
    assert slopes == [0, -1, 0, 1, 0]


def test_eta_widens_the_fuzzy_zone_and_not_the_bins():
    bins = FTA(eta=0.4)(torch.tensor([[0.05], [2.5]]))
    assert bins[0, 7:14].tolist() == pytest.approx([0, 0.75, 0.95, 1, 0.85, 0.65, 0])
    assert not bins[1].any()


@pytest.mark.parametrize(
    ("activation", "units", "width"), [("relu", 32, 32), ("relu-l", 640, 640), ("fta", 32, 640)]
)
def test_layer_sizes(activation, units, width):
    encoder = MazeTrunk((15, 15), activation)
    assert encoder.linear.weight.shape == (units, 1024)
    assert encoder(torch.zeros(2, 3, 15, 15)).shape == (2, width)
    assert MazeTrunk((32, 21), activation)(torch.zeros(2, 3, 32, 21)).shape == (2, width)
