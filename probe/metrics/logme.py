"""LogME (You et al. 2021): how probable the returns are under a Bayesian linear model of the features."""

import numpy as np

from probe.metrics import experience
from probe.metrics.held_out import HeldOutScore, jackknife_errors
from probe.metrics.sample import Sample, offline_metric

_RATIOS = np.logspace(-6, 10, 1601)  # of the weights' precision to the noise's


def log_evidence(inputs: np.ndarray, targets: np.ndarray) -> float:
    """The largest log marginal likelihood per row, less that of a model without inputs.

    Centring takes one of the N degrees of freedom. With n = N − 1, the eigenvalues s of XᵀX, and the best
    noise for each ratio λ, this is −½ log(1 − yᵀX(XᵀX + λ)⁻¹Xᵀy / yᵀy) − Σ log(1 + s / λ) / 2n.
    """
    inputs, targets = inputs - inputs.mean(axis=0), targets - targets.mean()
    eigenvalues, axes = np.linalg.eigh(inputs.T @ inputs)
    eigenvalues, ratios = eigenvalues.clip(min=0), _RATIOS[:, None]
    explained = ((targets @ inputs @ axes) ** 2 / (eigenvalues + ratios)).sum(axis=1) / (targets @ targets)
    complexity = np.log1p(eigenvalues / ratios).sum(axis=1) / (len(targets) - 1)
    return float(np.max(-np.log((1 - explained).clip(min=1e-12)) - complexity) / 2)


@offline_metric("A Bayesian linear model of the features makes the returns probable.", bounds=(0, np.inf))
def logme(sample: Sample) -> HeldOutScore:
    """The evidence holds nothing out. Only its jackknife goes by episode."""
    rows, returns = experience.returns(sample)
    inputs, groups = sample.inputs[rows], sample.groups[rows]
    kept = (groups != group for group in range(sample.group_count))
    left_out = np.array([log_evidence(inputs[some], returns[some]) for some in kept])
    return HeldOutScore(log_evidence(inputs, returns), 0.0, jackknife_errors(left_out))
