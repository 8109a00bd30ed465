"""Made-up samples with a known truth, in which the seeds of a spec resemble each other."""

import numpy as np
import pandas as pd

from probe.stats.cases import Columns, choose_cases

PEAK = 0.4


def nothing(x):
    return 0 * x


def inverted_u(x):
    return -12 * (x - PEAK) ** 2


def saturating(x):
    return 3 * (1 - np.exp(-6 * x))


def plateau(x):
    return 8 * np.minimum(x, 0.35)


def planted_table(seed, effect=nothing, n_specs=33, n_seeds=5, n_properties=1):
    """`auc` is `effect` of the first property, plus noise of the spec (sd 0.3) and of the seed (sd 0.2)."""
    rng = np.random.default_rng(seed)
    spec = np.repeat(np.arange(n_specs), n_seeds)
    x = rng.uniform(0, 0.8, (n_specs, n_properties))[spec] + rng.normal(0, 0.02, (len(spec), n_properties))
    auc = 8 + effect(x[:, 0]) + rng.normal(0, 0.3, n_specs)[spec] + rng.normal(0, 0.2, len(spec))
    activation = np.array(["relu", "fta", "relu-l"])[spec % 3]
    properties = {f"p{column}": x[:, column] for column in range(n_properties)}
    return pd.DataFrame({"spec": spec, "activation": activation, **properties, "auc": auc})


def cases_of(table, *columns, **named):
    return choose_cases(table, Columns(*columns, **named))


def planted(*args, **kwargs):
    return cases_of(planted_table(*args, **kwargs))


def simpson(seed):
    """Transfer falls with the property inside each activation, but the activation lifts both."""
    table = planted_table(seed, lambda x: -2 * x)
    level = table["spec"] % 3
    return cases_of(table.assign(p0=table["p0"] + level, auc=table["auc"] + 5 * level))


def one_apart(seed, slope):
    """Transfer rises steeply with the property, except within `fta`, where it has this slope."""
    table = planted_table(seed, lambda x: 8 * x)
    fta = table["activation"] == "fta"
    table.loc[fta, "auc"] += (slope - 8) * (table.loc[fta, "p0"] - 0.4)
    return cases_of(table)


def drifting_runs(seed, effect=0.0, runs=6, steps=10):
    """probe's table for the checkpoints of two specs. A property and a score both grow, each by itself."""
    random, step = np.random.default_rng(seed), np.arange(steps)
    wander, noise = random.normal(size=(2, runs, steps)).cumsum(axis=2)
    run = np.repeat(np.arange(runs), steps)
    return pd.DataFrame(
        {
            "name": [f"c{n}" for n in range(runs * steps)],
            "fingerprint": [f"f{n}" for n in range(runs * steps)],
            "spec": np.where(run % 2, "a", "b"),
            "series": [f"r{n}" for n in run],
            "step": np.tile(step, runs),
            "p0": (step + wander).ravel(),
            "score": (step + effect * wander + noise).ravel(),
        }
    )
