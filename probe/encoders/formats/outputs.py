"""What the last layer of an unknown network is likely to be."""

from probe.networks.conventions import ACTIONS, FEATURES, LOGITS, Q_VALUES, STATE_VALUE
from probe.networks.inputs import Example

_MOST_ACTIONS = 18  # Atari's


def likely_output(width: int, example: Example | None, policy: bool = False) -> str:
    """One number per action is a head, and anything wider is an encoder's features.

    `policy` says that it ends in tanh or softmax, or returns something beside.
    """
    count, continuous = (example.action_count, example.action_width) if example else (None, None)
    if width == continuous:
        return ACTIONS
    if width == 1:
        return STATE_VALUE
    if width == count or (count is None and continuous is None and width <= _MOST_ACTIONS):
        return (LOGITS if count else ACTIONS) if policy else Q_VALUES
    return FEATURES
