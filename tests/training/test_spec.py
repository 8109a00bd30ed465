import pytest

from probe.errors import ProbeError
from probe.training.selection import Request, Trial, select
from probe.training.spec import make_spec


@pytest.mark.parametrize(
    ("given", "name", "step_size"),
    [
        (Request(), "relu-none", 3e-5),
        (Request("FTA", eta=0.2, step_size=1e-4), "fta-none", 1e-4),
        (Request("fta", eta=0.4), "fta-eta0.4-none", 3e-4),
        (Request("relu-l", "nas", head="linear"), "relu-l-nas-linear", 1e-5),
        (
            Request("fta", "vf5", step_size=1e-3, settings={"weight": "0.1"}),
            "fta-vf5-weight0.1-lr0.001",
            1e-3,
        ),
        (Request("relu", "atc", settings={"attach": "conv", "offset": "3"}), "relu-atc-attach_conv", 3e-4),
        (Request("relu", "da-o + cr-o", settings={"cr-o.beta": 2}), "relu-da-o+cr-o-beta2", 3e-5),
    ],
)
def test_a_name_spells_out_what_is_not_the_default(given, name, step_size):
    assert (given.spec().name, given.spec().step_size) == (name, step_size)


def test_the_published_weights_are_the_defaults():
    assert make_spec("fta", "da-o").losses[0].settings == {"weight": 1e-4, "beta": 32}
    assert make_spec("relu-l", "laplacian").losses[0].settings == {"weight": 0.1, "beta": 5, "gamma": 0.9}


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (Request(aux="laplacain"), "Did you mean 'laplacian'"),
        (Request("relul"), "Did you mean 'relu-l'"),
        (Request(aux="laplacian", settings={"gama": 0}), "Did you mean 'gamma'"),
        (Request(settings={"weight": 1}), "there is no loss"),
        (Request(aux="da-o+cr-o", settings={"beta": 1}), "da-o.beta or cr-o.beta"),
        (Request(aux="laplacian", settings={"gamma": 1}), "less than 1"),
        (Request(aux="xy", settings={"weight": "nan"}), "finite"),
        (Request(aux="atc", settings={"attach": "head"}), "'representation' or 'conv'"),
        (Request(aux="xy+xy"), "twice"),
        (Request(eta=0.4), "setting of fta"),
        (Request(step_size=0), "greater than 0"),
        (Request(aux="gone.py:Loss"), "no file gone.py"),
    ],
)
def test_a_wrong_request_names_its_cause(given, cause):
    with pytest.raises(ProbeError, match=cause):
        given.spec()


def trials_where(solves):
    """Two seeds; 3e-4 has the best AUC, and only the second seed can fail."""

    def trials(spec):
        auc = 20 if spec.step_size == 3e-4 else 10
        return [Trial(auc, True), Trial(auc, solves(spec.losses[0].settings if spec.losses else {}))]

    return trials


def test_selection_takes_the_step_size_with_the_best_auc():
    selection = select(Request(), trials_where(lambda _: True))
    assert selection.chosen.step_size == 3e-4
    assert [(row["auc"], row["chosen"]) for row in selection.rows] == [(10, False), (20, True)] + [
        (10, False)
    ] * 3


def test_selection_cuts_the_weight_tenfold_while_any_seed_fails():
    selection = select(Request(aux="xy"), trials_where(lambda settings: settings["weight"] < 0.05))
    assert selection.chosen.losses[0].settings == {"weight": 0.01}
    assert len(selection.rows) == 3 * 5


def test_selection_takes_the_highest_beta_that_converges():
    solves = trials_where(lambda settings: settings["weight"] < 1 and settings["beta"] <= 7)
    assert select(Request(aux="da-o"), solves).chosen.losses[0].settings == {"weight": 0.1, "beta": 5}


def test_selection_leaves_what_is_given_and_may_find_nothing():
    selection = select(
        Request(aux="da-o", step_size=1e-4, settings={"weight": 2}), trials_where(lambda _: False)
    )
    assert (selection.chosen, selection.waiting) == (None, [])
    assert [row["settings"] for row in selection.rows][::5] == [
        "weight=2.0 beta=20.0",
        "weight=2.0 beta=0.01",
    ]


def test_selection_waits_for_one_sweep_at_a_time():
    assert [spec.step_size for spec in select(Request(aux="xy"), lambda _: None).waiting] == [
        1e-3,
        3e-4,
        1e-4,
        3e-5,
        1e-5,
    ]
