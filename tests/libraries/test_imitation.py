"""Against the `imitation` library itself."""

import numpy as np
import pytest
from imitation.data import rollout, serialize, types

from probe.data.formats import open_dataset


@pytest.mark.parametrize("shape", [(4,), (6, 5, 3)])
def test_a_saved_folder_gives_its_transitions(tmp_path, shape):
    random = np.random.default_rng(0)
    trajectories = [
        types.TrajectoryWithRew(
            obs=random.integers(256, size=(steps + 1, *shape)).astype(
                np.float32 if shape == (4,) else np.uint8
            ),
            acts=random.integers(3, size=steps),
            infos=None,
            terminal=steps != 3,
            rews=random.random(steps),
        )
        for steps in (3, 1, 5)
    ]
    serialize.save(path := tmp_path / "final.npz", trajectories)
    theirs = rollout.flatten_trajectories_with_rew(trajectories)
    with open_dataset(path) as dataset:
        drawn = dataset.draw("imitation", 100)
        assert np.array_equal(drawn.read(drawn.rows), theirs.obs)
        assert np.array_equal(drawn.read(drawn.next_rows), theirs.next_obs)
        assert drawn.read(drawn.rows).dtype == theirs.obs.dtype
        for name, expected in (
            ("actions", theirs.acts),
            ("rewards", theirs.rews),
            ("terminated", theirs.dones),
        ):
            assert np.array_equal(drawn.columns[name](), expected)
