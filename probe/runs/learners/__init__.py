"""The learners. A new one is a `Learner` class, and an entry in `LEARNERS`."""

from probe.runs.learners.heads.learner import HeadLearner
from probe.runs.learners.maze_training import MazeTraining
from probe.runs.learners.maze_transfer import MazeTransfer
from probe.runs.learners.rainbow.learner import Rainbow
from probe.runs.run import Learner

LEARNERS: list[type[Learner]] = [MazeTraining, MazeTransfer, Rainbow, HeadLearner]
