"""Tables and paragraphs as LaTeX that pdflatex takes, with no package but booktabs."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np

from probe.report.figures.style import COLUMN
from probe.report.section import Section
from probe.report.tables import Table
from probe.report.wording import UNDEFINED

# Widths are in ems of the tables' small type. A line fits an article's text, or both of two columns.
_LINE, _GAP, _WRAPPED, _MOST_LINES = 38, 1, 11, 44
_LONGEST_WORD = 14  # in a paragraph
# Where a long name may break, from best to worst. The first two keep a number with its name.
_BREAKS = (r"(?<=[./:@+,])(?=[^\W\d])", r"(?<=[-_=])(?=[^\W\d])", r"(?<=[-./:@+,_=])", "")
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


def _word(word: str, room: float, breaks: Sequence[str] = _BREAKS) -> str:
    if breaks and _ems(word) > room:
        return r"\allowbreak{}".join(_word(one, room, breaks[1:]) for one in re.split(breaks[0], word) if one)
    return "".join(_character(one) + "{}" * (word[at : at + 2] == "--") for at, one in enumerate(word))


def _text(text: str, room: float = np.inf) -> str:
    """A word that is wider than `room` may be broken."""
    return " ".join(_word(word, room) for word in text.split(" "))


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


def _layout(table: Table, ems: np.ndarray) -> dict[int, float]:
    """The width of each column that is kept. To fit, spare columns go, and intervals go under values."""
    is_text = ~np.array(table.is_numeric) | (ems[0] > _WRAPPED) & (ems[1:].max(axis=0) <= _WRAPPED)
    parts = [[max(map(_ems, re.split(r" (?=\[)", cell))) for cell in row] for row in table.cells]
    natural, layouts = ems.max(axis=0), []
    stacked = np.where(is_text, natural, np.max([ems[0], *parts], axis=0))
    for count in range(len(table.spare) + 1):
        kept = [at for at, name in enumerate(table.columns) if name not in table.spare[:count]]
        for widths in (natural, stacked) if count or not table.spare else (natural,):
            layouts.append(dict(zip(kept, _widths(widths[kept], is_text[kept]), strict=True)))
    return next((one for one in layouts if sum(one.values()) + _GAP * len(one) < _LINE + 1e-6), layouts[0])


def latex_table(table: Table) -> str:
    """A tabular, or several if it is too wide or too long for a page. Each repeats the first column."""
    rows, numeric = [table.header, *table.cells], np.array(table.is_numeric)
    ems = np.array([list(map(_ems, row)) for row in rows])
    widths = _layout(table, ems)

    def line(row: int, columns: list[int]) -> str:
        cells = []
        for column in columns:
            text, width = rows[row][column], widths[column]
            cell, side = _text(text, width), "right"
            if row and numeric[column]:
                cell, side = _number(text), "left"
            if ems[row, column] > width:
                cell = cell.replace(" [", r"\\{}[")
                cell = rf"\parbox[t]{{{width:.1f}em}}{{\ragged{side} {cell}\strut}}"
            cells.append(cell)
        return " & ".join(cells) + r" \\" + "[2pt]" * any(r"\parbox" in cell for cell in cells)

    lines = [f"% {_text(table.title)}. Needs \\usepackage{{booktabs}}."]
    others = list(widths)[1:]
    for some in _blocks([widths[one] + _GAP for one in others], _LINE - widths[0] - _GAP):
        columns = [0, *(others[one] for one in some)]
        alignment = "".join("r" if numeric[one] else "l" for one in columns)
        heights = np.ceil(ems[1:, columns] / [widths[one] or 1 for one in columns]).max(axis=1).clip(1)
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
    parts = [_text(one, _LONGEST_WORD) for one in parts]
    parts = [rf"\texttt{{{one}}}" if at % 2 else one for at, one in enumerate(parts)]
    # A hyphen would change the name of a setting.
    return "{\\sloppy\\hyphenpenalty=10000 " + "".join(parts) + "\\par}\n"


def latex_lines(section: Section, folder: str) -> list[str]:
    """What puts a section's methods, and the figures and tables that it shows, into a paper."""
    lines = [rf"\input{{{folder}/text/{section.stem('methods')}}}"] * bool(section.methods)
    for figure in (one for one in section.figures if one.files and one.slug in section.shown):
        kind, size = ("figure*", r"[width=\linewidth]") if figure.inches > COLUMN else ("figure", "")
        line = rf"\includegraphics{size}{{{folder}/figures/{section.stem(figure.slug)}}}"
        lines.append(rf"\begin{{{kind}}} {line} \end{{{kind}}}")
    for table in (one for one in section.tables if one.data.size and one.slug in section.shown):
        line = rf"\input{{{folder}/tables/{section.stem(table.slug)}}}"
        is_whole = latex_table(table).count(r"\toprule") == 1  # a float cannot go on to the next page
        lines.append(rf"\begin{{table*}} {line} \end{{table*}}" if is_whole else rf"\clearpage {line}")
    return lines
