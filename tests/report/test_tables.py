import shutil
import subprocess
from math import nan

import pandas as pd
import pytest

from probe.report.latex import latex_paragraph, latex_table
from probe.report.tables import Matrix, Table
from probe.report.wording import number


def table_of(**columns):
    return Table("slug", "Title", "", pd.DataFrame(columns))


def test_an_estimate_is_one_cell_and_an_empty_column_none():
    table = table_of(
        spec=["a", "b"],
        seeds=[3, 1],
        mean=[8.126, -0.5],
        mean_low=[7, nan],
        mean_high=[9.25, nan],
        far=nan,
        p_holm=[1e-5, nan],
    )
    assert table.header == ["spec", "seeds", "mean", "p_holm"]
    assert table.cells == [["a", "3", "8.13 [7.00, 9.25]", "<0.001"], ["b", "1", "-0.500", "–"]]
    assert r"b & 1 & $-$0.500 & -- \\" in latex_table(table)


def test_a_matrix_keeps_properties_that_are_named_like_bounds():
    names = ["x", "x_low", "x_high"]
    data = pd.DataFrame(0.5, index=names, columns=names).reset_index(names="")
    matrix = Matrix("slug", "Title", "", data)
    assert matrix.header == ["", "1", "2", "3"] and matrix.cells[1] == ["2. x_low", "0.50", "0.50", "0.50"]


@pytest.mark.parametrize(
    ("name", "escaped"),
    [
        ("a_b$c", r"a\_b\$c"),
        ("<script>", r"\textless{}script\textgreater{}"),
        (r"\input{x}%&", r"\textbackslash{}input\{x\}\%\&"),
        ("[1]--", "{[}1{]}-{}-"),
    ],
)
def test_names_stay_text_in_latex(name, escaped):
    assert f"\n{escaped} & 1 \\\\\n" in latex_table(table_of(spec=[name], seeds=[1]))


def test_a_long_name_breaks_only_between_its_parts():
    text = latex_paragraph("mlp_extractor.policy_net.0.weights and learning_starts=500, step_size=0.0003")
    assert text.replace("\\_", "_").split(r"\allowbreak{}") == [
        r"{\sloppy\hyphenpenalty=10000 mlp_extractor.",
        "policy_net.0.",
        "weights and learning_starts=500, step_size=0.0003\\par}\n",
    ]


def test_numbers_keep_three_digits():
    values = [0, 0.01234, 9.996, 99.96, 1234.5, 2e-9, nan]
    assert list(map(number, values)) == ["0", "0.0123", "10.0", "100", "1,234", "2.00e-09", "–"]


def test_shares_have_two_decimals_and_counts_none():
    assert table_of(share_of_goals=[1.0], shared_goals=[12]).cells == [["1.00", "12"]]


def test_the_order_of_a_sum_does_not_decide_a_tie():
    assert len({number(1.535 + error) for error in (-1e-15, 0, 1e-15)}) == 1


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_wide_long_and_awkward_tables_compile_and_fit_the_page(tmp_path):
    names = ['größe γ ρ² 編碼器 "x"', "runs/" * 30, "W" * 40, *map("relu-{}".format, range(120))]
    wide = table_of(spec=names, **{f"dynamics_awareness_{n}": -0.123 for n in range(15)})
    prose = table_of(
        claim=["Some words. " * 8] * 9, verdict="not reproduced", evidence="It leads by 1. " * 80
    )
    methods = latex_paragraph(f"With n_step=3 and 95%, `probe compare {names[1]} --env a_b` repeats it.")
    body = "\n".join([latex_table(wide), latex_table(prose), methods])
    (tmp_path / "paper.tex").write_text(
        "\\documentclass{article}\\usepackage{booktabs}\\begin{document}\n" + body + "\\end{document}",
        encoding="utf-8",
    )
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0 and b"Overfull" not in done.stdout, done.stdout.decode()[-2000:]
    assert body.count("$-$0.123") == 15 * len(names)
