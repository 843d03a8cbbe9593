import pytest

from tests.release.surface import call_facts, documented, lacking, recorded, surface


def test_nothing_released_is_removed_or_changed():
    assert lacking(recorded(), surface()) == {}


def test_everything_public_is_recorded():
    assert lacking(documented(), recorded()) == {}, "Run: python -m tests.release.surface"


def test_the_record_holds_only_what_the_manual_shows():
    assert lacking(recorded(), documented()) == {}


@pytest.mark.parametrize(
    ("later", "breaks"),
    [
        (lambda a, b=1, *, c=2, d=3: None, False),
        (lambda a, b=1, *, c=2, d: None, True),
        (lambda a, *, b=1, c=2: None, True),
        (lambda a, b=5, *, c=2: None, True),
        (lambda x, b=1, *, c=2: None, True),
        (lambda a, b=1: None, True),
    ],
)
def test_the_record_tells_a_break_from_an_addition(later, breaks):
    released = {"f": call_facts(lambda a, b=1, *, c=2: None)}
    assert bool(lacking(released, {"f": call_facts(later)})) == breaks
