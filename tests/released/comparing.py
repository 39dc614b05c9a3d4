"""Holding today's results to those that the releases gave. A failure is mended in the code, never in stored/."""

import json
from pathlib import Path

import pytest

STORED = Path(__file__).resolve().parent / "stored"


def noted(name):
    return json.loads((STORED / f"{name}.json").read_bytes())


def assert_kept(now, then, tolerance=1e-4, place="result"):
    """Mappings may have gained keys, and floats may round as another processor does. All else is equal."""
    if isinstance(then, dict):
        assert not then.keys() - now.keys(), f"{place} has lost {sorted(then.keys() - now.keys())}"
        for key, value in then.items():
            assert_kept(now[key], value, tolerance, f"{place}[{key!r}]")
    elif isinstance(then, list):
        assert len(now) == len(then), f"{place} has {len(now)} entries, and had {len(then)}"
        for index, value in enumerate(then):
            assert_kept(now[index], value, tolerance, f"{place}[{index}]")
    else:
        expected = pytest.approx(then, rel=tolerance, abs=tolerance / 100) if isinstance(then, float) else then
        assert now == expected, f"{place} is {now!r}, and was {then!r}"
