"""What the last layer of an unknown network is likely to be."""

from probe.networks.conventions import ACTIONS, EMBEDDING, FEATURES, LOGITS, OTHER_HEAD, Q_VALUES, STATE_VALUE
from probe.networks.inputs import Example

C51_ATOMS = 51
MOST_ACTIONS = 18  # Atari's
_USUAL_CODES = (8, 16)  # commoner as an encoder's width than as a number of actions
# What each guess means, and the likeliest alternative.
_READINGS = {
    Q_VALUES: ("action values", f"If they are a policy's, use --assume output={LOGITS}"),
    LOGITS: ("a policy's logits", f"If they are action values, use --assume output={Q_VALUES}"),
    ACTIONS: ("actions", f"If they are an encoder's, use --assume output={EMBEDDING}"),
    STATE_VALUE: ("a state's value", f"If it is an action, use --assume output={ACTIONS}"),
    OTHER_HEAD: (
        "a head's, so the layer before is measured",
        f"If they are an encoder's, use --assume output={EMBEDDING}",
    ),
    EMBEDDING: (
        "an autoencoder's code, and measured",
        f"To measure the layer before, use --assume output={OTHER_HEAD}",
    ),
    FEATURES: (
        "an encoder's features, and measured",
        f"If they are a head's, use --assume output={OTHER_HEAD} to measure the layer before",
    ),
}


def action_sizes(example: Example | None) -> tuple[int, int]:
    """The number of discrete actions, and the width of a continuous one. Each is 0 if it is not known."""
    return (example.action_count or 0, example.action_width or 0) if example else (0, 0)


def likely_output(width: int, example: Example | None, policy: bool = False) -> str:
    """One number per action is a head, even for another task's actions, and anything wider is features.

    `policy` says that it ends in tanh or softmax, or returns something beside.
    """
    count, continuous = action_sizes(example)
    if width == continuous:
        return ACTIONS
    if width == 1:
        return STATE_VALUE
    if width == count or (not count and not continuous and width <= MOST_ACTIONS):
        return (LOGITS if count else ACTIONS) if policy else Q_VALUES
    has_atoms = width % C51_ATOMS == 0 and width // C51_ATOMS <= MOST_ACTIONS
    return OTHER_HEAD if has_atoms or (width <= MOST_ACTIONS and width not in _USUAL_CODES) else FEATURES


def output_doubt(output: str, width: int, halved: bool = False) -> str:
    reading, advice = _READINGS[output]
    if halved:
        reading = "the means of its actions and then their spreads"
    return f"its {width:,} output(s) are taken for {reading}, which is a guess. {advice}"
