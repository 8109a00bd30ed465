"""The two papers' claims and their own figures, as sections that plug into the report."""

from probe.papers import miahi, tyo_lipton
from probe.report.page import Paper

PAPERS: list[Paper] = [miahi.section, tyo_lipton.section]
