"""Tables and paragraphs as LaTeX that pdflatex takes, with no package but booktabs."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np

from probe.report.tables import Table
from probe.report.wording import UNDEFINED

# Widths are in ems of the tables' small type. A line fits an article's text, or both of two columns.
_LINE, _GAP, _WRAPPED, _MOST_LINES = 38, 1, 13, 44
_ESCAPES = (
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"`": r"\textasciigrave{}", "'": r"\textquotesingle{}", '"': r"\texttt{\char34}"}
    # At the start of a row, these would be read as arguments of the line break before.
    | {"[": "{[}", "]": "{]}", "*": "{*}", "\n": " ", "\r": " ", "\t": " "}
    | {UNDEFINED: "--", "²": "$^2$", "±": r"$\pm$", "×": r"$\times$", "−": "$-$"}
)
_NARROW = "abcdefghknopqrstuvxyz_/:;()'"
_ACCENTS = "\u0300\u0301\u0302\u0303\u0308\u030a\u0327"


def _character(character: str) -> str:
    """One that pdflatex's usual fonts lack is given by its code."""
    if character in _ESCAPES:
        return _ESCAPES[character]
    letter, *marks = list(unicodedata.normalize("NFD", character))
    is_accented = character <= "ÿ" and letter.isalpha() and set(marks) <= set(_ACCENTS)
    if (character.isprintable() and letter.isascii() and (not marks or is_accented)) or character in "ßæøÆØ":
        return character
    if character in "αβγδεζηθικλμνξπρστυφχψω":
        return "$\\" + unicodedata.name(character).split()[-1].lower().replace("lamda", "lambda") + "$"
    return f"(U+{ord(character):04X})"


def _text(text: str, breakable: bool = False) -> str:
    """With `breakable`, a long name may be broken anywhere."""
    words = []
    for word in text.split(" "):
        characters = [_character(one) + "{}" * (word[at : at + 2] == "--") for at, one in enumerate(word)]
        words.append((r"\allowbreak{}" if breakable and _ems(word) > _WRAPPED - 3 else "").join(characters))
    return " ".join(words)


def _number(text: str) -> str:
    return re.sub("(?<!e)-", "$-$", text).replace("<", "$<$").replace(UNDEFINED, "--")


def _ems(text: str) -> float:
    """At least the width of the text in Computer Modern, near enough."""
    width = 0.0
    for one in text:
        if not one.isascii():
            width += 5.5 if _character(one).startswith("(U+") else 0.8
        else:
            width += 0.34 if one in " .,[]ilj" else 0.53 if one.isdigit() or one in _NARROW else 0.85
    return width


def _widths(natural: np.ndarray, is_text: np.ndarray) -> np.ndarray:
    """Long text is wrapped, into the room that the other columns leave."""
    is_long = is_text & (natural > _WRAPPED)
    if not is_long.any():
        return natural
    room, shares = _LINE - natural[~is_long].sum() - _GAP * len(natural), np.sqrt(natural) * is_long
    return np.where(is_long, np.minimum(natural, np.maximum(room * shares / shares.sum(), _WRAPPED)), natural)


def _blocks(sizes: Sequence[float], room: float) -> Iterator[list[int]]:
    """The places of `sizes`, in runs that each fit into `room`."""
    block: list[int] = []
    for place, size in enumerate(sizes):
        if block and sum(sizes[one] for one in block) + size > room + 1e-6:
            yield block
            block = []
        block.append(place)
    yield block


def latex_table(table: Table) -> str:
    """A tabular, or several if it is too wide or too long for a page. Each repeats the first column."""
    rows, numeric = [table.header, *table.cells], np.array(table.is_numeric)
    ems = np.array([list(map(_ems, row)) for row in rows])
    widths = _widths(ems.max(axis=0), ~numeric | (ems[0] > _WRAPPED) & (ems[1:].max(axis=0) <= _WRAPPED))

    def line(row: int, columns: list[int]) -> str:
        cells = []
        for column in columns:
            text, width = rows[row][column], widths[column]
            if ems[row, column] > width:
                cells.append(rf"\parbox[t]{{{width:.1f}em}}{{\raggedright {_text(text, True)}\strut}}")
            else:
                cells.append(_number(text) if row and numeric[column] else _text(text))
        return " & ".join(cells) + r" \\"

    lines = [f"% {_text(table.title)}. Needs \\usepackage{{booktabs}}."]
    for some in _blocks(list(widths[1:] + _GAP), _LINE - widths[0] - _GAP):
        columns = [0, *(one + 1 for one in some)]
        alignment = "".join("r" if numeric[one] else "l" for one in columns)
        heights = np.ceil(ems[1:, columns] / widths[columns].clip(1e-9)).max(axis=1).clip(1)
        for block in _blocks(list(heights), _MOST_LINES):
            lines += [
                r"\par\medskip" if len(lines) > 1 else "%",
                rf"\noindent{{\footnotesize\setlength{{\tabcolsep}}{{{_GAP / 2}em}}%",
                rf"\begin{{tabular}}{{{alignment}}}",
                *(r"\toprule", line(0, columns), r"\midrule"),
                *(line(row + 1, columns) for row in block),
                *(r"\bottomrule", r"\end{tabular}}"),
            ]
    return "\n".join(lines) + "\n"


def latex_paragraph(text: str) -> str:
    """A command in backticks is set in a code face."""
    parts = re.split(r"`(probe .*)`", text)
    parts = [
        rf"\texttt{{{_text(one, True)}}}" if at % 2 else _text(one, True) for at, one in enumerate(parts)
    ]
    return "{\\sloppy " + "".join(parts) + "\\par}\n"
