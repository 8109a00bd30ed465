"""Against event files that Stable-Baselines3 and PyTorch write."""

import numpy as np
import pytest
from stats.trainings import STEPS, joined, train
from torch.utils.tensorboard import SummaryWriter


def test_stable_baselines_events(tmp_path):
    seen = train(tmp_path, ["tensorboard"])
    (events,) = tmp_path.glob("*tfevents*")
    assert joined(tmp_path, events) == pytest.approx(seen["evaluations"])
    assert joined(tmp_path, events, "rollout/ep_rew_mean") == pytest.approx(seen["recent"])


def test_episodes_logged_as_cleanrl_does_among_other_summaries(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        writer.add_text("hyperparameters", "|seed|1|")
        writer.add_histogram("weights", np.arange(9), 0)
        writer.add_image("frame", np.zeros((3, 4, 4)), 0)
        for step in range(2, STEPS[-1] + 1, 2):
            writer.add_scalar("charts/episodic_return", step, step)
            writer.add_scalar("Train/Mean Reward", -step, step, new_style=True)
    (events,) = tmp_path.iterdir()
    events.write_bytes(events.read_bytes() + b"\x20\0\0")  # a training that is still writing
    assert joined(tmp_path, events) == pytest.approx([step - 99 for step in STEPS])
    assert joined(tmp_path, tmp_path, "train/mean_reward") == [-step for step in STEPS]
