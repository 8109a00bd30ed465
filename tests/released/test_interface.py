"""All that a program found in the release is still there. More is fine; less is not."""

import json
from pathlib import Path

import pytest
from released.program import visit

RELEASED = json.loads(Path(__file__).with_name("interface.json").read_text())


@pytest.mark.parametrize("name", RELEASED)
def test_nothing_is_lost(name):
    found = visit(name)
    lost = [f"{part}: {fact}" for part, facts in RELEASED[name].items() for fact in set(facts) - found[part]]
    assert not lost, "\n".join(["The release had:", *sorted(lost)])
