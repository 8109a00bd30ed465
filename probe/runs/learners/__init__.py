"""The learners. A new one is a `Learner` class, and an entry in `LEARNERS`."""

from probe.runs.learner import Learner
from probe.runs.learners.cloning import Cloning
from probe.runs.learners.heads import Dqn, Ppo, Sac
from probe.runs.learners.maze_transfer import MazeTransfer
from probe.runs.learners.rainbow.learner import Rainbow

LEARNERS: dict[str, type[Learner]] = {
    one.name: one for one in (Dqn, Sac, Ppo, Cloning, Rainbow, MazeTransfer)
}
