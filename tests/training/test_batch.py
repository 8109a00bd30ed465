"""The samplers and the random shift."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from probe.errors import ProbeError
from probe.training.auxiliary.batch import Batch, MazeTensors, Replay, render
from probe.training.run import UNIFORMS_PER_STEP

STEPS = 1000


def batch_of(lengths, capacity, seed=0):
    """Each state is the number of its step, and leads to that number + `STEPS`."""
    episode_of = np.repeat(np.arange(len(lengths)), lengths)
    replay = Replay(*torch.zeros(3, capacity, dtype=torch.long), torch.tensor(len(episode_of)))
    for step, episode in enumerate(episode_of):
        replay.moves[step % capacity], replay.episodes[step % capacity] = 4 * step, episode
        replay.episode_ends[episode % capacity] = step
    world = MazeTensors(torch.arange(4 * STEPS) // 4 + STEPS, torch.zeros(7, 3, 2, 2), goal=-1)
    uniforms = torch.from_numpy(np.random.default_rng(seed).random(UNIFORMS_PER_STEP))
    return Batch(None, world, replay, torch.arange(1), uniforms), episode_of


def steps_of(pairs):
    """The first and the last transition that each pair spans."""
    return pairs[0].numpy(), pairs[1].numpy() - STEPS


@given(st.lists(st.integers(1, 12), min_size=1, max_size=12), st.integers(1, 40), st.integers(0, 99))
def test_no_pair_crosses_an_episodes_end_or_the_buffers_seam(lengths, capacity, seed):
    batch, episode_of = batch_of(lengths, capacity, seed)
    for pairs in (batch.sample_pairs(1), batch.sample_pairs(3), batch.sample_discounted_pairs(0.9)):
        first, last = steps_of(pairs)
        assert (first <= last).all()
        assert (first >= len(episode_of) - capacity).all()
        np.testing.assert_array_equal(episode_of[first], episode_of[last])


def test_pairs_are_the_offset_apart():
    first, last = steps_of(batch_of([50] * 4, 150)[0].sample_pairs(3))
    assert set(last - first + 1) == {3}


@given(
    st.lists(st.integers(1, 50), min_size=1, max_size=8),
    st.integers(1, 90),
    st.integers(1, 5),
    st.integers(0, 99),
)
def test_consecutive_pairs_count_until_the_first_episodes_end(lengths, capacity, offset, seed):
    batch, episode_of = batch_of(lengths, capacity, seed)
    now, later, counts = (part.tolist() for part in batch.sample_consecutive_pairs(offset))
    start, stored = now[0], range(max(len(episode_of) - capacity, 0), len(episode_of))
    stretch = range(start, start + 32 + offset)
    assert start in stored
    if len(stored) >= len(stretch):
        assert stretch[-1] in stored
    assert now == [min(step, stored[-1]) for step in stretch[:32]]
    assert later == [min(step, stored[-1]) for step in stretch[offset:]]
    assert counts == [step in stored and episode_of[step] == episode_of[start] for step in stretch[offset:]]


def test_a_stretch_may_start_wherever_it_fits():
    starts = {batch_of([60], 38, seed)[0].sample_consecutive_pairs(3)[0][0].item() for seed in range(40)}
    assert starts == {22, 23, 24, 25}


def test_discounted_offsets_are_geometric():
    spans = [steps_of(batch_of([900], 900, seed)[0].sample_discounted_pairs(0.5)) for seed in range(30)]
    offsets = np.concatenate([last - first + 1 for first, last in spans])
    assert [np.mean(offsets == k) for k in (1, 2, 3)] == pytest.approx([1 / 2, 1 / 4, 1 / 8], abs=0.04)


def test_the_shifts_are_the_crops_of_the_padded_image():
    images = torch.arange(2 * 3 * 9 * 11.0).view(2, 3, 9, 11)
    padded = np.pad(images[1].numpy(), ((0, 0), (4, 4), (4, 4)), mode="edge")
    crops = {padded[:, top : top + 9, left : left + 11].tobytes() for top in range(9) for left in range(9)}
    shifted = render(images, 1 + 2 * torch.arange(81))
    assert {image.numpy().tobytes() for image in shifted} == crops
    assert torch.equal(shifted[0], images[1])


def test_a_shift_keeps_the_state_and_comes_with_its_probability():
    states = torch.arange(500) % 7
    observations = batch_of([5], 5)[0].shifted(states, 0.1)
    assert torch.equal(observations % 7, states)
    assert (observations != states).float().mean().item() == pytest.approx(0.1, abs=0.04)


def test_running_out_of_random_numbers_is_an_error():
    with pytest.raises(ProbeError, match="more than 1024 random numbers"):
        batch_of([5], 5)[0].uniform(UNIFORMS_PER_STEP + 1)
