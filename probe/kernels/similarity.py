"""The inner products of successor representations that rank a large maze's goals."""

import numpy as np

from probe.kernels import kernel


@kernel
def add_similarities(
    trained: np.ndarray,
    nearest_first: np.ndarray,
    next_state: np.ndarray,
    is_nearer: np.ndarray,
    policies: np.ndarray,
    column: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Add ⟨SR of the training goal, SR of g⟩ to `totals[g]`, for G goals at once.

    A column of SR_g is needed only where the training goal's is not 0. Every shortest path from such a
    state to the column's own state stays among such states, so the recursion never leaves them.

    Args:
        trained: (S, S), the transpose of the training goal's SR.
        nearest_first: (S,), the states by their distance from the training goal.
        next_state: (S, 4).
        is_nearer: (S, 4), whether the action leads toward the training goal.
        policies: (S, 4, G), γ times each goal's probability of each action.
        column: (S, G), room for one column of every goal's SR.
        totals: (G,).
    """
    for visited in range(len(trained)):
        weights = trained[visited]
        for state in nearest_first:
            weight = weights[state]
            if weight == 0:
                continue
            own = column[state]
            for goal in range(len(totals)):
                own[goal] = state == visited
            for action in range(next_state.shape[1]):
                following = next_state[state, action]
                if is_nearer[state, action] and weights[following] != 0:
                    chances, onward = policies[state, action], column[following]
                    for goal in range(len(totals)):
                        own[goal] += chances[goal] * onward[goal]
            for goal in range(len(totals)):
                totals[goal] += weight * own[goal]
