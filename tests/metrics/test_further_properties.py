import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from probe.metrics import Sample, array_metrics, compute_metrics
from probe.metrics.efficiency import orthogonality
from probe.metrics.linear_probe import linear_probe
from probe.metrics.sample import Undefined
from probe.metrics.similarity import centred_gram, cka
from probe.metrics.spread import spreads

SEEDS = st.integers(0, 2**31)


def values_of(features):
    return compute_metrics(Sample(np.asarray(features)), array_metrics())[0]


def test_worked_case():
    """σ = 60, 30, 9.985 and 0.015, on four of five rows; the last unit never fires."""
    features = np.diag([60, 30, 9.985, 0.015, 0])
    values = values_of(features)
    shares = [0.6, 0.3, 0.09985, 0.00015]
    assert values["srank"] == 3
    assert values["effective_rank"] == pytest.approx(math.exp(-sum(p * math.log(p) for p in shares)))
    assert values["feature_rank"] == 3  # 0.015 / √5 is under 0.01
    assert values["effective_dimension"] == pytest.approx(5)
    assert values["dormant_ratio"] == 2 / 5
    assert values["alpha"] is None


def test_repeated_states_share_their_leverage():
    assert values_of([[1, 0]] * 2 + [[0, 1]] * 4)["effective_dimension"] == pytest.approx(6 / 2)


@given(SEEDS, st.integers(3, 30), st.integers(2, 30))
def test_ranks_agree_with_a_plain_svd(seed, rows, width):
    random = np.random.default_rng(seed)
    distinct = (random.normal(size=(rows, width)) * random.uniform(0, 1, width) ** 2).astype(np.float32)
    features = distinct[[0, 1, *random.integers(rows, size=rows)]]
    left, sigma, _ = np.linalg.svd(features.astype(float), full_matrices=False)
    shares, n = sigma[sigma > 1e-12] / sigma.sum(), len(features)
    values = values_of(features)
    assert values["srank"] == (shares.cumsum() < 0.99).sum() + 1
    assert values["effective_rank"] == pytest.approx(np.exp(-(shares * np.log(shares)).sum()), rel=1e-4)
    assert values["feature_rank"] == (sigma / n**0.5 > 0.01).sum()
    assert values["effective_dimension"] == pytest.approx(
        n * (left[:, sigma >= 1e-5] ** 2).sum(1).max(), rel=1e-3
    )


@pytest.mark.parametrize(("rows", "width"), [(300, 120), (130, 400)])
def test_alpha_recovers_a_power_law_whatever_the_mean(rows, width):
    random = np.random.default_rng(0)
    noise = random.normal(size=(rows, 120))
    left, right = np.linalg.qr(noise - noise.mean(0))[0], np.linalg.qr(random.normal(size=(width, 120)))[0]
    features = left * np.arange(1, 121) ** (-1.3 / 2) @ right.T + random.normal(size=width)
    assert values_of(features)["alpha"] == pytest.approx(1.3, abs=1e-6)


def unbiased_hsic(x, y):
    """Song et al. 2012, from uncentred kernels with zero diagonals."""
    k, m = (one @ one.T - np.diag((one**2).sum(1)) for one in (x, y))
    n = len(x)
    return (k * m).sum() + k.sum() * m.sum() / ((n - 1) * (n - 2)) - 2 / (n - 2) * (k @ m).sum()


@given(SEEDS)
def test_cka_matches_its_definitions_and_ignores_rotation_scale_and_shift(seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(30, 5))
    y = np.tanh(x @ random.normal(size=(5, 8))) + 2
    moved = 7 * x @ np.linalg.qr(random.normal(size=(5, 5)))[0] + 3
    plain, unbiased = cka([centred_gram(one) for one in (x, y, moved, np.full((30, 2), 0.1))])
    a, b, norm = x - x.mean(0), y - y.mean(0), np.linalg.norm
    assert plain[0, 1] == pytest.approx(norm(a.T @ b) ** 2 / norm(a.T @ a) / norm(b.T @ b), abs=1e-5)
    assert unbiased[0, 1] == pytest.approx(
        unbiased_hsic(x, y) / (unbiased_hsic(x, x) * unbiased_hsic(y, y)) ** 0.5, abs=1e-5
    )
    assert [plain[0, 2], unbiased[0, 2]] == pytest.approx([1, 1], abs=1e-5)
    assert np.isnan(plain[0, 3])


def test_the_probe_reads_what_is_linear_and_not_what_is_only_remembered():
    random = np.random.default_rng(0)
    episodes = np.repeat(np.arange(20), 10)
    signal = random.normal(size=(200, 2))
    features = np.hstack([signal, np.eye(20)[episodes]])  # which give each episode away
    assert linear_probe(features, signal @ [2.0, -1], episodes)[:2] == ("r2", pytest.approx(1, abs=0.01))
    assert linear_probe(features, np.where(signal[:, 0] > 0, "left", "right"), episodes).score > 0.9
    assert linear_probe(features, random.normal(size=20)[episodes], episodes).score < 0.1
    assert linear_probe(features, episodes == 3, episodes)[1:] == (0.95, 0.95)  # a class that one fold lacks
    with pytest.raises(Undefined, match="two episodes"):
        linear_probe(features, signal, episodes * 0)


@pytest.mark.parametrize(("rows", "resamples"), [(200, 60), (500, None)])
def test_the_spread_is_that_of_fresh_samples(rows, resamples):
    random = np.random.default_rng(0)

    def fresh():
        states = random.normal(size=(rows, 6)) + 0.5
        return Sample(
            np.maximum(states, 0), np.maximum(states + random.normal(size=states.shape) / 3, 0), states[:, :2]
        )

    names = ("lipschitz", "dynamics_awareness", "orthogonality", "sparsity")
    properties = [one for one in array_metrics() if one.name in names]
    truth = [compute_metrics(fresh(), properties)[0] for _ in range(50)]
    estimated, _ = spreads(fresh(), resamples)
    for name in names:
        assert 0.65 < estimated[name] / np.std([one[name] for one in truth]) < 1.5, name
    assert estimated["effective_rank"] > 0


@given(SEEDS, st.booleans())
def test_centred_eigenvalues_agree_with_the_covariances(seed, ties):
    random = np.random.default_rng(seed)
    features = random.normal(size=(12, 6)) + random.normal(size=6) * 5
    if ties:  # equal singular values, and directions that the mean has no part in
        features = np.vstack([np.diag([2.0, 2, 2, 1, 1, 3]), np.diag([-2.0, -2, 0, -1, 0, 3])])
    expected = np.linalg.eigvalsh(np.cov(features.T, ddof=0))[::-1]
    assert Sample(features).spectrum.centred_eigenvalues(6) == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("shortest", [1, 1e-9])
def test_orthogonality_over_several_blocks(shortest):
    features = np.random.default_rng(0).normal(size=(1100, 5)) + 0.5
    features[:30] *= shortest
    features[30:40], features[40:50] = 0, features[60]
    directions = features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-300)
    expected = 1 - np.abs(directions @ directions.T)[np.triu_indices(1100, 1)].mean()
    assert orthogonality(Sample(features)) == pytest.approx(expected, abs=1e-12)
