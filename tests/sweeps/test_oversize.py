"""A request that cannot fit is refused before its parts are listed."""

import tracemalloc

import pytest

import jaxagg as ja
from jaxagg.engines import host

PAIR = ja.envs.river_swim(horizon=3), ja.learners.AQUCB(bonus_scale=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"save_at": 1e7}, "save_at asks for 10,000,000 points"),
        ({"save_at": range(1, 10**7)}, "save_at asks for"),
        ({"save_at": 1e6, "seeds": 256}, "the result would take"),
        ({"seeds": range(0, 10**8, 2)}, "seeds has 50,000,000 entries"),
        ({"axes": {"k": range(10**7)}}, "length of axis 'k' must be at most"),
    ],
)
def test_nothing_is_allocated(options, message, monkeypatch):
    monkeypatch.setattr(host, "free_memory", lambda: 1 << 30)
    sweep = ja.sweep
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            sweep(lambda **_: PAIR, **{"axes": {}, "episodes": 1e9, "dry_run": True} | options)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()
