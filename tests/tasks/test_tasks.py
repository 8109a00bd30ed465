import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import ndimage

from probe.errors import ProbeError
from probe.tasks.goals import (
    compiled_similarities,
    plain_similarities,
    ranked_goals,
    select_goals,
    successor_representation,
)
from probe.tasks.maze import parse_maze, thesis_maze

# Figure 4.3 of Miahi (2022).
FIGURE = """
172 170 168 166 164 162 160 158 159 161 163 165 167 169 171
155 153 152 150 148 146 144 143 145 147 149 151 154 156 157
### ### ### ### ### ### 142 140 ### ### ### ### ### ### ###
139  94  97 101 106 ### 141 129 131 132 134 135 136 137 138
133  84  87  93  99 ### 128  90 118 121 122 123 124 125 126
130  82 ### ### ### ### ###  79 110 ### ### ### ### ### ###
127  80  77  76  74  73  72  70  88  92  98 103 108 111 114
 86  69  68  64  54  52  51  49  53  55  56  58  61  62  63
 89  71 ###  65  57 ###  50  42 ### ### ### ### ### ### ###
 95  75 ###  66  59 ###  48  41 ###   0   1   2   5   9  10
102  78 ###  67  60 ###  47  40 ###   3   4   6   7  11  12
112  81 ### ### ### ###  44  39 ### ### ### ###   8  13  14
117  83  85  96 104 ###  43  36  21  20  19  18  15  16  17
119  91 100 107 113 ###  45  37  34  32  30  25  22  23  24
120 105 109 115 116 ###  46  38  35  33  31  29  26  27  28
"""


def test_every_rank_is_that_of_the_thesis(probe):
    cells = [line.split() for line in FIGURE.strip().splitlines()]
    expected = {
        (r, c): int(cell) for r, row in enumerate(cells) for c, cell in enumerate(row) if cell != "###"
    }
    tasks = probe("tasks", "--json").json
    assert {(task["row"], task["col"]): task["rank"] for task in tasks} == expected
    similarities = [tasks[rank]["similarity"] for rank in (0, 1, 172)]
    assert similarities == pytest.approx([2556.438, 2450.177, 425.378], abs=1e-3)


def test_successors_split_evenly_between_optimal_moves():
    half, both = 0.99 / 2, 0.99**2
    expected = [[1, half, half, both], [0, 1, 0, 0.99], [0, 0, 1, 0.99], [0, 0, 0, 1]]
    np.testing.assert_allclose(successor_representation(parse_maze("..\n.G"), 3), expected)


@pytest.mark.parametrize(
    ("selectors", "ranks"),
    [
        (["all"], list(range(173))),
        (["rank:3-5", "RANK: 4"], [3, 4, 5]),
        (["spread:3"], [0, 86, 172]),
        (["0,0", "(9, 10)"], [1, 172]),
    ],
)
def test_selecting_goals(selectors, ranks):
    assert [task.rank for task in select_goals(thesis_maze(), selectors)] == ranks


@pytest.mark.parametrize(
    ("selector", "cause"),
    [
        ("2,0", "in a wall"),
        ("15,0", "outside"),
        ("rank:5-2", "upward"),
        ("spread:0", "from 1"),
        ("x", "Use all"),
    ],
)
def test_impossible_goals(selector, cause):
    with pytest.raises(ProbeError, match=cause):
        select_goals(thesis_maze(), [selector])


@given(st.integers(0, 10_000), st.integers(2, 12), st.integers(2, 12))
def test_the_compiled_similarities_are_the_plain_ones(seed, rows, cols):
    generator = np.random.default_rng(seed)
    regions, _ = ndimage.label(generator.random((rows, cols)) < 0.8)
    cells = np.where(regions == np.bincount(regions.ravel(), minlength=2)[1:].argmax() + 1, ".", "#")
    assume((cells == ".").sum() > 1)
    cells[tuple(generator.choice(np.argwhere(cells == ".")))] = "G"
    maze = parse_maze("\n".join(map("".join, cells)))
    np.testing.assert_allclose(compiled_similarities(maze), plain_similarities(maze), rtol=1e-10)


def test_the_compiled_similarities_rank_the_thesiss_goals_alike():
    order = np.argsort(-compiled_similarities(thesis_maze()).round(6), kind="stable")
    assert thesis_maze().cells[order].tolist() == [
        [goal.row, goal.col] for goal in ranked_goals(thesis_maze())
    ]
