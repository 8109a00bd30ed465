"""What is said of heads that learn their training task, and fail their tests."""

import pandas as pd

from probe.report.verdict import Verdict
from probe.stats.ranking import Ranking, by_test_return
from probe.store.run_tables import tidy_runs


def verdict(chance, **tests):
    """Each encoder's head gets 0.9 in training, and its `tests` with one seed after another."""
    rows = {name: ("representation", 0.9, returns) for name, returns in tests.items()}
    rows["random-policy"] = "random-policy", 0.03, [chance] * 4
    made = [
        {"name": name, "spec": name, "kind": kind, "seed": seed, "score": learned, "train_score": learned}
        | {"tests": {"other": test}, "env": "a", "task": "a", "learner": "dqn", "adapter": "frozen"}
        | {"setup": "s", "steps": 1, "ceiling": 1, "curve": [learned]}
        for name, (kind, learned, returns) in rows.items()
        for seed, test in enumerate(returns)
    ]
    return Verdict(Ranking(by_test_return(tidy_runs(pd.DataFrame(made))), first=4)).document()


def test_heads_that_memorise_are_not_sent_for_more_steps():
    found = verdict(0.0746801, a=[0] * 4, b=[0] * 4)
    assert "more layouts" in found["answer"] and "--steps" not in found["answer"]
    assert [row["score_interval"] for row in found["ranking"]][1:] == [[0, 0], [0, 0]]


def test_a_reward_in_training_counts_as_seen():
    answer = verdict(0.01, a=[0, 0, 0, 0.8], b=[0, 0, 0.6, 0])["answer"]
    assert "undecided" in answer and "never saw a reward" not in answer
