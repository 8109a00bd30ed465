"""The two scores that are relative to a maximum: complexity reduction and non-interference."""

from collections.abc import Mapping, Sequence

RAW_OF = {"complexity_reduction": "lipschitz", "non_interference": "interference"}
# The largest values in the thesis authors' logs, for their maze.
THESIS_MAXIMA = {"lipschitz": 0.35973, "interference": 0.07027}
SMALLEST_POPULATION = 3

Values = Mapping[str, float | None]


def population_maxima(population: Sequence[Values]) -> dict[str, float]:
    """Each raw property's maximum, where enough representations have it."""
    maxima = {}
    for raw in RAW_OF.values():
        known = [value for values in population if (value := values.get(raw)) is not None]
        if len(known) >= SMALLEST_POPULATION and max(known) > 0:
            maxima[raw] = max(known)
    return maxima


def normalized(values: Values, maxima: Mapping[str, float]) -> dict[str, float | None]:
    """`values`, with each score 1 − raw / maximum placed after its raw property."""
    scores = {raw: score for score, raw in RAW_OF.items()}
    result: dict[str, float | None] = {}
    for name, value in values.items():
        result[name] = value
        if name in scores:
            result[scores[name]] = 1 - value / maxima[name] if value is not None and name in maxima else None
    return result
