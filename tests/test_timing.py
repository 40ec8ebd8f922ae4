import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tercet.loading.timing import draw_starts, frame_times, sample_range

RELAXATIONS = ["none", "mild", "medium", "mixed", "extreme"]


def draws(relaxation, duration=10.0):
    """The starts of v1, v2, a1 and a2, each [draws]."""
    rng = np.random.default_rng(0)
    return np.array([draw_starts(relaxation, duration, [0.5, 2.0], rng) for _ in range(2000)]).reshape(-1, 4).T


@pytest.mark.parametrize(("relaxation", "picture", "sound"), [("none", 0.5, 2), ("mild", 0.75, 3), ("medium", 1, 4)])
def test_views_are_the_two_ends_of_a_stretch(relaxation, picture, sound):
    v1, v2, a1, a2 = draws(relaxation)
    assert v2 + 0.5 - v1 == pytest.approx(picture)
    assert a2 + 2 - a1 == pytest.approx(sound)
    assert ((v1 - a1).min(), (v1 - a1).max()) == pytest.approx((0, sound - picture), abs=0.02)
    assert (a1.min(), a2.max() + 2) == pytest.approx((0, 10), abs=0.05)


def test_mixed_views_are_independent():
    v1, v2, a1, a2 = draws("mixed")
    assert abs(np.corrcoef(a1, a2)[0, 1]) < 0.06
    assert all(((a <= v) & (v + 0.5 <= a + 2)).all() for v, a in ((v1, a1), (v2, a2)))


def test_extreme_views_lie_in_different_halves():
    v1, v2, a1, a2 = draws("extreme")
    assert a2 - a1 == pytest.approx(5)
    assert max(v1.max() + 0.5, a1.max() + 2) <= 5 <= min(v2.min(), a2.min())


def test_in_a_short_clip_views_move_together_and_then_loop():
    _, _, a1, a2 = draws("mild", 2.4)
    assert a2 - a1 == pytest.approx(0.4)
    assert frame_times(0, 0.75, 0.3, 8, 4) == [0, 0.25, 0.5, 0, 0.25, 0.5, 0, 0.25]
    assert sample_range(1, 1.5, 0.2, 16000, 16000) == (16000, 8000)


@given(
    st.sampled_from(RELAXATIONS),
    st.floats(0, 7200),
    st.floats(0.2, 60),
    st.sampled_from([8, 16, 29.97]),
    st.integers(0),
)
def test_views_never_leave_their_item(relaxation, start, duration, fps, seed):
    end = start + duration
    pictures, sounds = draw_starts(relaxation, duration, [8 / fps, 2.0], np.random.default_rng(seed))
    for offset in pictures:
        times = frame_times(start, end, offset, 8, fps)
        assert len(times) == 8 and start - 1e-6 <= min(times) and max(times) < end + 1e-6
    for offset in sounds:
        first, count = sample_range(start, end, offset, 32000, 16000)
        assert start * 16000 <= first and first + count <= end * 16000
        assert count == 32000 or duration < 2.001
