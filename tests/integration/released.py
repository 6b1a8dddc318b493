"""The lists in tests/data/released, of the names that users' programs rely on."""

from pathlib import Path

FOLDER = Path(__file__).parents[1] / "data/released"


def assert_as_released(name, found, excused=()):
    released = set((FOLDER / f"{name}.txt").read_text().splitlines())
    assert sorted(released - set(found) - set(excused)) == [], "these were released, and must stay"
    assert sorted(set(found) - released) == [], f"add these to {name}.txt if they are to stay"
