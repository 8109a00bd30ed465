import numpy as np
from stats.planted import cases_of, planted_table

from probe.stats.models import compare_families


def table_where_only_value_fit_matters():
    table = planted_table(0, lambda x: -5 * x, n_specs=15, n_seeds=2, n_properties=4)
    return table.rename(columns={"p0": "value_fit", "p1": "sparsity", "p2": "diversity", "p3": "srank"})


def test_only_the_family_that_drives_transfer_predicts_it():
    found = compare_families(cases_of(table_where_only_value_fit_matters())).set_index("family")
    assert found["properties"].to_dict() == {"the thesis's": 2, "rank measures": 1, "value_fit": 1}
    assert found.loc["value_fit", "r2_linear"] > 0.8
    assert (found.drop(index="value_fit")[["r2_linear", "r2_additive", "r2_forest"]] < 0.2).all(axis=None)


def test_every_family_is_judged_on_the_rows_that_have_a_value_fit():
    table = table_where_only_value_fit_matters()
    table.loc[:11, "value_fit"] = np.nan
    patchy, whole = (compare_families(cases_of(rows)) for rows in (table, table.dropna()))
    assert patchy["rows"].tolist() == [18] * 3
    assert np.allclose(patchy["r2_linear"], whole["r2_linear"])
    assert compare_families(cases_of(table.drop(columns="value_fit"))).empty
