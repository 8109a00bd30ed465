import numpy as np
import pandas as pd
import pytest
from stats.planted import cases_of

from probe.errors import ProbeError
from probe.stats.cases import MOST_PROPERTIES, MOST_ROWS

TABLE = pd.DataFrame(
    {"algo": list("aabb"), "seed": [0, 1, 0, 1], "rank": [3, 4, 5, 7], "score": [1, 2, 3, 5]}
)


def test_identifiers_are_not_properties():
    identifiers = ["step_size", "lr", "learning-rate", "run_id", "random_seed", "score_std", "steps"]
    table = TABLE.assign(**dict.fromkeys([*identifiers, "grid_score", "width"], 1.0))
    sample = cases_of(table, "score", "algo")
    assert list(sample.properties) == ["rank", "grid_score", "width"]
    assert sample.ignored == ["seed", *identifiers]


def test_named_properties_may_be_identifiers():
    assert list(cases_of(TABLE, "score", "algo", properties=["seed"]).properties) == ["seed"]


def test_of_a_raw_and_a_normalised_score_the_fuller_is_used_and_the_thesiss_come_first():
    table = TABLE.assign(lipschitz=0.1, complexity_reduction=0.9, interference=0.2, non_interference=np.nan)
    assert list(cases_of(table, "score").properties) == ["complexity_reduction", "interference", "rank"]


def test_a_representation_measured_at_several_layers_counts_once():
    table = TABLE.assign(name=list("xxyy"), default_layer=[False, True, True, False])
    assert cases_of(table, "score").y.tolist() == [2, 3]
    transferred = cases_of(table.assign(auc=[9, None, 8, 8]))
    assert transferred.properties["rank"].tolist() == [3, 5]


def test_dropped_rows_are_counted():
    sample = cases_of(TABLE.assign(score=[None, 2, 3, 4], algo=["a", "a", None, "b"]), "score", "algo")
    assert sample.y.tolist() == [2, 4] and sample.properties["rank"].tolist() == [4, 7]
    assert sample.notes == [
        "Dropped 1 of 4 rows for a missing score.",
        "Dropped 1 of 3 rows for a missing algo.",
    ]


def test_without_a_group_one_is_suggested():
    assert "--group algo" in cases_of(TABLE, "score").notes[0]


@pytest.mark.parametrize("twin", ["É", "e\u0301", "é."])
def test_groups_that_differ_only_in_spelling_are_pointed_out(twin):
    sample = cases_of(TABLE.assign(algo=["é", "b", twin, "b"]), "score", "algo")
    assert sample.notes == [f"'é' and {twin!r} count as different values of algo."]


@pytest.mark.parametrize(("label", "score", "rows"), [("Total", 11, 4), ("mean", 2.75, 4), ("mean", 9, 5)])
def test_a_summary_row_is_dropped_only_if_it_adds_up(label, score, rows):
    sample = cases_of(pd.concat([TABLE, pd.DataFrame({"algo": [label], "score": score})]), "score", "algo")
    assert len(sample.y) == rows and f"last row, {label!r}" in sample.notes[0]


@pytest.mark.parametrize(
    ("table", "arguments", "cause"),
    [
        (TABLE, {"target": None}, "--target. Numeric columns: seed, rank, score"),
        (TABLE, {"target": "scor"}, "Did you mean 'score'"),
        (TABLE, {"target": "algo"}, "holds text"),
        (TABLE.assign(algo=list(np.ones((len(TABLE), 1)))), {"target": "algo"}, "of type ndarray"),
        (TABLE, {"group": "score"}, "cannot be the target and a grouping"),
        (TABLE, {"properties": ["score"]}, "Leave it out"),
        (TABLE.assign(score=np.nan), {}, "No row has a value for 'score'"),
        (TABLE[:0], {}, "no rows"),
        (TABLE.drop(columns="rank"), {}, "Found 0 properties"),
        (pd.DataFrame(np.ones((2, MOST_PROPERTIES + 1))).add_prefix("p").assign(score=1), {}, "Found 101"),
        (TABLE.iloc[[0] * (MOST_ROWS + 1)], {}, "limit is 100,000"),
    ],
)
def test_refusals(table, arguments, cause):
    with pytest.raises(ProbeError, match=cause):
        cases_of(table, **{"target": "score"} | arguments)
