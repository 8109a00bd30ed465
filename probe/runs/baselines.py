"""What a representation has to beat: learning from Scratch, a Random encoder, and the raw Input."""

from probe.encoders.formats.own import REPRESENTATION
from probe.encoders.maze_checkpoint import tabulate
from probe.encoders.representation import Label
from probe.networks.agent import MazeTrunk, QNetwork, feature_width, seeded, value_head
from probe.runs.transfer import Material, Subject
from probe.store.provenance import digest
from probe.tasks.maze import Maze, network_input
from probe.training.run import weights_seed

BASELINES = ("scratch", "random", "input")


def baseline_for(subject: Subject, kind: str, seed: int, maze: Maze) -> Subject:
    """The baseline with `subject`'s activation and head. Someone else's encoder is set beside `relu`."""
    activation = None if kind == "input" else subject.label.activation or "relu"
    spec = f"{kind}-{activation}" if activation else kind
    label = Label(f"{spec}-s{seed}", spec, digest([spec, seed, maze.text]), activation, None, seed)
    width = feature_width(activation) if activation else maze.background.size
    return Subject(label, REPRESENTATION, width, kind, subject.head)


def baseline_material(subject: Subject, maze: Maze) -> Material:
    if subject.kind == "scratch":
        return Material(maze)
    if subject.kind == "input":
        return Material(maze, network_input(maze.images).reshape(maze.n_states, -1))
    # The encoder that this seed's training starts from.
    with seeded(weights_seed((subject.label.seed or 0,))):
        encoder = MazeTrunk(maze.shape, str(subject.label.activation))
        return Material(maze, tabulate(QNetwork(encoder, value_head(encoder.width, "linear")), maze)[0])
