import signal
from types import SimpleNamespace

import pytest
import timm
from helpers import QUICK, SMALL, history
from timm.optim import param_groups_weight_decay

import shuffleformer
from shuffleformer.config.settings import TrainConfig
from shuffleformer.hardware import Hardware
from shuffleformer.training.step import optimizers
from shuffleformer.training.step.learner import Learner
from shuffleformer.training.step.objective import Objective

SWIN, SHALLOW = "swin_tiny_patch4_window7_224", {"depths": (1, 1, 1, 1), "embed_dim": 48}


def roles(network, optimizer):
    """Each parameter's optimiser and decay."""
    spec = SimpleNamespace(is_dense=isinstance(network, shuffleformer.SemanticFPN))
    task = SimpleNamespace(config=TrainConfig.of({"optimizer": optimizer}), spec=spec, attach=lambda _: None)
    made = optimizers.create_optimizers(Objective(task, network, Hardware.choose("cpu")), task.config)
    found = {p: (type(o).__name__, g["weight_decay"]) for o in made for g in o.param_groups for p in g["params"]}
    return {name: found[parameter] for name, parameter in network.named_parameters()}


@pytest.mark.parametrize(("name", "arguments"), [(SMALL, {}), ("test_vit", {}), (SWIN, SHALLOW)], ids=str)
def test_decay_is_where_timm_puts_it(name, arguments):
    network = timm.create_model(name, **arguments)
    groups = param_groups_weight_decay(
        network, 0.05, no_weight_decay_list=network.no_weight_decay() if name != SMALL else ()
    )
    decay = {p: group["weight_decay"] for group in groups for p in group["params"]}
    assert roles(network, "adamw") == {name: ("AdamW", decay[p]) for name, p in network.named_parameters()}


def test_muon_gets_the_inner_matrices_alone():
    muons = {name for name, (optimizer, _) in roles(timm.create_model(SMALL), "muon").items() if optimizer == "Muon"}
    layers = ("embed", "blocks.0.mlp.fc1", "blocks.0.mlp.fc2")
    assert muons == {f"stages.{stage}.{layer}.weight" for stage in range(4) for layer in layers}


@pytest.mark.parametrize("create", [timm.create_model, shuffleformer.SemanticFPN])
def test_swins_bias_tables_are_neither_orthogonalised_nor_decayed(create):
    tables = [role for name, role in roles(create(SWIN, **SHALLOW), "muon").items() if "bias_table" in name]
    assert tables == [("AdamW", 0)] * 4


def test_a_run_in_which_muon_had_a_table_goes_on(data, tmp_path, monkeypatch):
    exempt, update = {"stages.0.embed.weight"}, Learner.update
    with monkeypatch.context() as patch:
        patch.setattr(Learner, "update", lambda *a: signal.raise_signal(signal.SIGTERM) or update(*a))
        with pytest.raises(KeyboardInterrupt):
            shuffleformer.train(data, tmp_path / "run", **QUICK)
    monkeypatch.setattr(type(timm.create_model(SMALL)), "no_weight_decay", lambda _: exempt, raising=False)
    shuffleformer.train(out=tmp_path / "run", resume=True)
    assert [(line["step"], line["skipped_steps"]) for line in history(tmp_path / "run")] == [(3, 0)]
