"""Made-up studies in which the thesis is right, wrong, or lost in the noise."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from stats.runs import runs, selected, table

from probe.papers.miahi import claims_table
from probe.papers.miahi_claims import LOSSES, PROPERTIES
from probe.report.evidence import Evidence
from probe.store.results_reader import tidy_tables
from probe.tasks.goals import ranked_goals
from probe.tasks.maze import thesis_maze

TASKS = pd.DataFrame(ranked_goals(thesis_maze()))
# Scores on a near and a far goal.
AS_PUBLISHED = {
    **{f"relu-{loss}": (9 - n / 10, 4 + n / 4) for n, loss in enumerate(LOSSES)},
    **{f"fta-{loss}": (8.5 + n / 10, 8.5) for n, loss in enumerate(LOSSES)},
    **dict.fromkeys(["relu-atc", "relu-vf5", "relu-aug", "relu-da-o", "relu-cr-o", "relu-l-none"], (9, 9)),
    **dict.fromkeys(["relu-atc-no-aug", "relu-laplacian-gamma0.1", "fta-cr-o", "relu-l-cr-o"], (5, 5)),
    "relu-laplacian": (2, 2),
    "scratch-relu": (7.63, 7.63),
    "scratch-fta": (8.49, 8.49),
}
LINEAR = {"relu-none": (2, 2), "scratch-relu": (8, 8)}


def verdicts(scores=AS_PUBLISHED, linear=LINEAR, noise=0.01, drift=0.0, measure=lambda rows: rows, **columns):
    rng, parts = np.random.default_rng(0), []
    for (head, specs), seed in product({"nonlinear": scores, "linear": linear}.items(), range(3)):
        for spec, pair in specs.items():
            aucs = np.array(pair) + noise * (seed - 1) + rng.normal(0, 0.001, 2)
            parts.append(runs(f"{spec}-s{seed}", aucs, ranks=[0, 172], head=head, **columns))
    all_runs = table(*parts)
    learned = all_runs.query("kind == 'representation' and head == 'nonlinear'")
    rows = learned.groupby(["name", "spec", "activation"], as_index=False).agg(auc=("score", "mean"))
    # The worse a representation, the further it is from the middle, on either side.
    away = 1 - rows.groupby("activation")["auc"].rank(pct=True)
    values = 0.5 + away * np.resize([0.5, -0.5], len(rows))
    measured = measure(rows.drop(columns="auc").assign(saved_at=50_000, **dict.fromkeys(PROPERTIES, values)))
    measured["diversity"] += rng.normal(0, 0.01, len(measured))
    training = measured.assign(step=300_000)
    training[PROPERTIES] += drift
    claims = claims_table(Evidence(selected(tidy_tables(measured, all_runs, training, TASKS))))
    return claims and claims.data.set_index("claim")


def row(claims, opening):
    (claim,) = [claim for claim in claims.index if claim.startswith(opening)]
    return claims.loc[claim]


def test_a_study_that_agrees_with_the_thesis_reproduces_every_claim_that_it_tests():
    claims = verdicts()
    claims = claims.drop(row(claims, "With a linear").name)
    assert len(claims) == 16 and set(claims["verdict"]) == {"reproduced"}
    # Seeds at -0.01, 0 and 0.01 from each mean: Welch's reach is 2.776 * 0.01 * sqrt(2 / 3).
    assert row(claims, "ATC does")["evidence"] == "relu-atc leads relu-atc-no-aug by 4.00 [3.98, 4.02]"


@pytest.mark.parametrize(
    ("claim", "changed"),
    [
        ("Most ReLU", {"scratch-relu": (3, 3)}),
        ("On ReLU, only", {"relu-xy": (9, 9)}),
        ("On ReLU, only", {"relu-vf5": (9, 7)}),
        ("ATC does", {"relu-atc-no-aug": (9.5, 9.5)}),
        ("Augmentation", {"relu-aug": (6, 6)}),
        ("FTA improves", {f"fta-{loss}": (1, 1) for loss in LOSSES}),
        ("Scratch scores 7.63", {"scratch-relu": (7, 7)}),
        ("Scratch scores 8.49", {"scratch-fta": (9.1, 9.1)}),
        ("The Laplacian", {"relu-ir": (1, 1)}),
        ("A small γ", {"relu-laplacian-gamma0.1": (1, 1)}),
        ("DA+O", {"relu-da-o": (6, 6)}),
        ("CR+O helps", {"relu-cr-o": (6, 6)}),
        ("CR+O harms FTA", {"fta-cr-o": (9, 9)}),
        ("CR+O harms the wide", {"relu-l-cr-o": (9.5, 9.5)}),
    ],
)
def test_scores_can_refute_a_claim(claim, changed):
    assert row(verdicts(AS_PUBLISHED | changed), claim)["verdict"] == "not reproduced"


@pytest.mark.parametrize("score", [2, 9])
def test_linear_heads_on_encoders_trained_with_another_head_decide_nothing(score):
    verdict, evidence = row(verdicts(linear=LINEAR | {"relu-none": (score, score)}), "With a linear")
    assert verdict == "undecided" and "trained with a linear head" in evidence


def test_properties_can_refute_theirs():
    def best_at_one_end(rows):
        distance = abs(rows["sparsity"] - 0.5)
        return rows.assign(**dict.fromkeys(PROPERTIES, distance)).assign(diversity=-distance)

    claims = verdicts(drift=0.2, measure=best_at_one_end)
    for claim in ("Middling", "Diversity", "Properties have settled"):
        assert row(claims, claim)["verdict"] == "not reproduced"


def test_noise_or_missing_runs_decide_nothing():
    assert row(verdicts(noise=3), "ATC does")["verdict"] == "undecided"
    claims = verdicts({spec: pair for spec, pair in AS_PUBLISHED.items() if spec != "relu-aug"}, linear={})
    assert list(row(claims, "Augmentation")) == ["undecided", "relu-aug was not run"]
    assert row(claims, "With a linear")["verdict"] == "undecided"


def test_lowered_weights_do_not_decide_a_claim_about_the_published_ones():
    lowered = {spec.replace("fta-cr-o", "fta-cr-o-weight0.1"): pair for spec, pair in AS_PUBLISHED.items()}
    verdict, evidence = row(verdicts(lowered), "CR+O harms FTA")
    assert verdict == "undecided" and "fta-cr-o-weight0.1 leads fta-none by -3.50" in evidence


def test_one_outlier_does_not_make_a_property_look_settled():
    def with_outlier(rows):
        rows.loc[0, PROPERTIES] = -100
        return rows

    assert row(verdicts(drift=0.2, measure=with_outlier), "Properties have")["verdict"] == "not reproduced"


def test_another_protocol_is_not_set_against_the_thesis():
    assert verdicts(steps=20_000) is None
