"""One part of the page, which asks a question and answers it."""

import re
from dataclasses import dataclass, field

from probe.report.figures.style import Rendered
from probe.report.tables import Table


@dataclass
class Section:
    """A heading with its sentences, figures and tables.

    Attributes:
        anchor, title: Its name in links, and its heading.
        prefix, suffix: What the files of its figures and tables begin and end with.
        subject: What tells it from others of its kind, from one report to the next.
        answer: The sentences that stand first.
        findings: Further sentences.
        cautions: What may mislead.
        scope: What it rests on, and what its terms mean.
        shown: The slugs of the figures and tables that are not folded away.
        methods: A paragraph for a paper.
        notes: Remarks on the statistics.
        unfinished: Sentences on the work that it lacks.
    """

    anchor: str
    title: str
    prefix: str = ""
    suffix: str = ""
    subject: str = ""
    answer: list[str] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)
    scope: str = ""
    figures: list[Rendered] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    shown: list[str] = field(default_factory=list)
    methods: str = ""
    notes: list[str] = field(default_factory=list)
    unfinished: list[str] = field(default_factory=list)

    def stem(self, slug: str) -> str:
        return self.prefix + slug + self.suffix


def plain_name(text: str) -> str:
    """A user's text as part of a link or of a file's name."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[-60:].strip("-")
