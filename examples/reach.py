"""A small task of continuous control from pixels. Run this file to record its scripted demonstrator."""

import gymnasium
import numpy as np
from gymnasium import spaces

SIDE, SPEED, NEAR, LONGEST, EPISODES = 64, 0.12, 0.06, 10, 100
CELLS = (np.mgrid[:SIDE, :SIDE].transpose(1, 2, 0) + 0.5) / SIDE  # each pixel's place, from 0 to 1


class Reach(gymnasium.Env):
    """Steer the white disc to the dark ring, on a floor whose colours are new in each episode.

    A reward is the share of the first distance that a step gained, so the best return is nearly 1.
    """

    observation_space = spaces.Dict(
        image=spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8), position=spaces.Box(0, 1, (2,))
    )
    action_space = spaces.Box(-1, 1, (2,))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.start, self.steps = 0.0, 0
        while self.start < 0.4:
            self.position, self.goal = self.np_random.uniform(0.1, 0.9, (2, 2))
            self.start = self.distance()
        waves = CELLS @ self.np_random.normal(0, 6, (2, 3)) + self.np_random.uniform(0, 2 * np.pi, 3)
        self.floor = (128 + 60 * np.sin(waves)).astype(np.uint8)
        self.floor[abs(np.linalg.norm(CELLS - self.goal, axis=2) - 0.09) < 0.025] = 20
        return self.observation(), {}

    def step(self, action: np.ndarray) -> tuple[dict, float, bool, bool, dict]:
        before, self.steps = self.distance(), self.steps + 1
        self.position = (self.position + SPEED * np.clip(action, -1, 1)).clip(0, 1)
        reward = (before - self.distance()) / self.start
        return self.observation(), reward, self.distance() < NEAR, self.steps == LONGEST, {}

    def distance(self) -> float:
        return float(np.linalg.norm(self.goal - self.position))

    def observation(self) -> dict:
        image = self.floor.copy()
        image[np.linalg.norm(CELLS - self.position, axis=2) < 0.07] = 255
        return {"image": image, "position": self.position.astype(np.float32)}

    def demonstrate(self) -> np.ndarray:
        """The action that heads straight for the goal."""
        return (self.goal - self.position) / max(self.distance(), SPEED)


def record(episodes: int) -> dict[str, np.ndarray]:
    env, rows = Reach(), []
    for episode in range(episodes):
        observation, ended = env.reset(seed=episode)[0], False
        while not ended:
            following, reward, ended, cut, _ = env.step(action := env.demonstrate())
            rows.append((observation["image"], observation["position"], action, reward, ended, cut))
            observation = following
    names = "observations", "position", "actions", "rewards", "terminated", "truncated"
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


if __name__ == "__main__":
    np.savez_compressed("demos.npz", **record(EPISODES))
