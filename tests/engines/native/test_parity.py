"""A kernel set that computes wrongly is dropped before its first use."""

import numpy as np
import pytest

from shuffleformer.engines.native import network as native
from shuffleformer.engines.native import parity

CORE = native.core()
GOOD = next(name for name in native.instruction_sets() if name != "amx")


class CoreWithAnotherSet:
    """Its first set is `GOOD` under another name, but multiplies some results of one job by `factor`."""

    def __init__(self, name, job, factor):
        self.name, self.job, self.factor = name, job, factor

    def instruction_sets(self):
        return [(self.name, True), (GOOD, False), ("portable", True)]

    def Network(self, *, instruction_set, bits, fetch, **layout):
        def spoilt(tensor):
            is_hit = (instruction_set, bits) == (self.name, self.job) and tensor.endswith("fc2.weight")
            return fetch(tensor) * np.float32(self.factor if is_hit else 1)

        name = GOOD if instruction_set == self.name else instruction_set
        return CORE.Network(instruction_set=name, bits=bits, fetch=spoilt, **layout)

    def __getattr__(self, function):
        def call(name, *arguments):
            getattr(CORE, function)(GOOD if name == self.name else name, *arguments)
            if (name, function) == (self.name, self.job):
                arguments[-1][...] *= self.factor

        return call


@pytest.fixture(autouse=True)
def _first_use():
    def forget():
        native.set_for_inference.cache_clear()
        native.set_for_training.cache_clear()

    forget()
    yield
    forget()


@pytest.mark.parametrize("name", native.instruction_sets())
def test_every_set_of_this_processor_passes(monkeypatch, capsys, name):
    monkeypatch.setattr(native, "instruction_sets", lambda: [name, "portable"])
    assert native.set_for_inference() == name
    assert native.set_for_training() == ("portable" if name == "amx" else name)
    assert not capsys.readouterr().err


@pytest.mark.parametrize(("bits", "factor"), [(16, 1.02), (8, 1.5), (16, np.nan)])
def test_a_wrong_set_is_dropped_with_one_note(monkeypatch, capsys, bits, factor):
    monkeypatch.setattr(native, "_core", CoreWithAnotherSet("amx", bits, factor))
    assert [native.Network(parity.small_backbone()).instruction_set for _ in range(2)] == [GOOD, GOOD]
    assert capsys.readouterr().err.count("amx kernels give wrong results in inference") == 1


@pytest.mark.parametrize("function", ["ffn_forward", "ffn_backward", "forward", "backward"])
@pytest.mark.parametrize("factor", [1.01, np.nan])
def test_a_set_that_trains_wrongly_still_serves(monkeypatch, capsys, function, factor):
    monkeypatch.setattr(native, "_core", CoreWithAnotherSet("new", function, factor))
    assert (native.set_for_inference(), native.set_for_training()) == ("new", GOOD)
    assert "new kernels give wrong results in training" in capsys.readouterr().err
