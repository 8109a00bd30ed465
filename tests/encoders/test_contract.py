"""What every kind of encoder must do."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from brief import BRIEF, CARTPOLE, q_network, save_table

from probe import train
from probe.data.transitions import maze_transitions
from probe.encoders.encoder import Encoder, open_encoder
from probe.encoders.sampling import Sampling, sampled
from probe.encoders.sources import Source
from probe.errors import ProbeError
from probe.tasks.maze import thesis_maze

KINDS = ["our maze agent", "our Rainbow agent", "a checkpoint", "a module", "a table"]


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder, maze = tmp_path_factory.mktemp("encoders"), maze_transitions(thesis_maze())
    torch.save(q_network(0).state_dict(), folder / "q.pt")
    rainbow = train(CARTPOLE, steps=30, settings=BRIEF | {"hidden": 16}, out=folder)[0]["checkpoint"]
    origins = [Path(__file__).parents[2] / "checkpoints" / "example-relu.pt", Path(rainbow), folder / "q.pt"]
    origins += [q_network(1), save_table(folder / "table.npz", 0)]
    with sampled(Sampling(env=CARTPOLE, count=30)) as poles:
        transitions = [maze, poles, poles, poles, maze]
        yield {
            kind: (Source("it", origin), some)
            for kind, origin, some in zip(KINDS, origins, transitions, strict=True)
        }


def descendants(kind):
    return {found for child in kind.__subclasses__() for found in (child, *descendants(child))}


def default_of(source, transitions):
    (found,) = open_encoder(source).represent(transitions)
    return found


def test_every_kind_is_here_and_has_its_own_fingerprint(cases):
    public = {kind for kind in descendants(Encoder) if not kind.__name__.startswith("_")}
    assert {type(open_encoder(source)) for source, _ in cases.values()} == public
    assert len({default_of(*case).label.fingerprint for case in cases.values()}) == len(cases)


@pytest.mark.parametrize("kind", KINDS)
def test_it_gives_a_row_for_each_transition(cases, kind):
    source, transitions = cases[kind]
    found = default_of(source, transitions)
    assert (found.label.name, found.default_layer, found.data) == ("it", True, transitions.identity)
    assert len(found.features.features) == len(transitions.rows)
    assert found.features.next_features.shape == found.features.features.shape
    if transitions.maze:
        np.testing.assert_array_equal(found.table[transitions.rows], found.features.features)
        np.testing.assert_array_equal(found.table[transitions.next_rows], found.features.next_features)


@pytest.mark.parametrize("kind", KINDS)
def test_another_process_and_another_name_find_the_same_encoder(cases, kind):
    source, transitions = cases[kind]
    first, again = (
        default_of(one, transitions)
        for one in (source, pickle.loads(pickle.dumps(replace(source, name="b"))))
    )
    assert first.label.fingerprint == again.label.fingerprint
    np.testing.assert_equal(first.features.arrays(), again.features.arrays())


@pytest.mark.parametrize("kind", KINDS)
def test_each_layer_can_be_named_and_one_is_the_default(cases, kind):
    source, transitions = cases[kind]
    encoder, default = open_encoder(source), default_of(source, transitions)
    layers = list(encoder.represent(transitions, "all"))
    assert [one.layer for one in layers if one.default_layer] == [default.layer]
    assert {one.label.fingerprint for one in layers} == {default.label.fingerprint}
    for one in layers:
        (named,) = encoder.represent(transitions, one.layer)
        np.testing.assert_allclose(named.features.features, one.features.features, atol=1e-5)
    with pytest.raises(ProbeError, match="layer"):
        list(encoder.represent(transitions, "nowhere"))


@pytest.mark.parametrize("kind", KINDS)
def test_its_network_computes_its_features_or_is_refused(cases, kind):
    source, transitions = cases[kind]
    encoder, found = open_encoder(source), default_of(source, transitions)
    if found.agent is None:
        with pytest.raises(ProbeError, match="features"):
            encoder.agent(transitions.example)
        return
    outputs = encoder.agent(transitions.example).run(transitions.read(transitions.rows), [found.layer])
    np.testing.assert_allclose(outputs[found.layer], found.features.features, atol=1e-5)
