import copy
import pickle
import shutil
import sys

import pytest
import timm
import torch
from helpers import SMALL, lively
from hypothesis import given, settings
from hypothesis import strategies as st

import shuffleformer
from shuffleformer.engines import pytorch
from shuffleformer.engines.optimizing import Optimized, with_kernels
from shuffleformer.models.mixers import use_literal_form
from shuffleformer.models.variants import SIZES
from shuffleformer.ops.compiling import CompiledIfPossible

VARIANTS = [{}, {"ls_init_value": 0.5}, {"kernel_size": 9, "alpha": 4}, {"mixer": "dwconv", "ls_init_value": 0.5}]
VARIANTS += [{"mixer": "pool", "ls_init_value": 0.5}, {"mixer": "shift"}, {"norm": "batch"}, {"norm": "rms"}]
VARIANTS += [{"residual": "post"}, {"residual": "b2t"}, {"features_only": True}, {"in_chans": 1}]


def assert_optimizes(model, shapes, **options):
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    fast = shuffleformer.optimize(model.train(), **options)
    assert model.training
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    batches = [torch.randn(shape) for shape in shapes]
    results = [fast(batch) for batch in batches]  # all before any is checked: none may be overwritten
    with torch.no_grad():
        torch.testing.assert_close(results, [use_literal_form(model).eval()(x) for x in batches], atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("arguments", VARIANTS, ids=str)
def test_every_variant_equals_its_literal_form(arguments):
    chans = arguments.get("in_chans", 3)
    assert_optimizes(lively(timm.create_model(SMALL, **arguments)), [(1, chans, 33, 47), (3, chans, 64, 8)] * 2)


@pytest.mark.parametrize("dims", sorted({size["dims"] for size in SIZES.values()}))
def test_every_width(dims):
    assert_optimizes(lively(timm.create_model(SMALL, dims=dims)), [(2, 3, 45, 64)])


@pytest.mark.parametrize("backbone", [SMALL, "resnet10t"])
def test_segmenters(backbone):
    assert_optimizes(lively(shuffleformer.SemanticFPN(backbone, 5)), [(1, 3, 33, 47), (2, 3, 64, 32)])


@given(st.integers(1, 5), st.integers(1, 40), st.integers(1, 40), st.sampled_from([1, 3]))
@settings(max_examples=25)
def test_any_batch_and_size_and_the_input_is_kept(batch, height, width, chans):
    model = lively(timm.create_model(SMALL, in_chans=chans, features_only=True)).eval()
    x = torch.randn(batch, chans, height, width).contiguous(memory_format=torch.channels_last)
    kept = x.clone()
    with torch.no_grad():
        torch.testing.assert_close(shuffleformer.optimize(model)(x), model(kept), atol=2e-4, rtol=1e-4)
    assert torch.equal(x, kept)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bit_models_stay_so(dtype):
    model, x = lively(timm.create_model(SMALL)).eval(), torch.randn(2, 3, 40, 56)
    want = model(x)
    got = shuffleformer.optimize(model.to(dtype))(x)
    assert (got.dtype, got.requires_grad) == (dtype, False)
    assert (got - want).norm() < 0.03 * want.norm()


def test_it_cannot_be_trained():
    with pytest.raises(RuntimeError, match="inference only"):
        shuffleformer.optimize(timm.create_model(SMALL)).train()


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_compiled(capsys):
    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    assert_optimizes(lively(timm.create_model(SMALL, depths=(1,), dims=(16,))), [(2, 3, 33, 47)] * 2, compile=True)
    assert "without torch.compile" not in capsys.readouterr().err
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == graphs + 1


@pytest.mark.parametrize("activation", [torch.nn.ReLU(), torch.nn.SiLU(), torch.nn.GELU("tanh")], ids=str)
def test_the_models_own_activation_is_computed(activation):
    model = lively(timm.create_model(SMALL))
    model.stages[1].blocks[0].mlp.act = activation
    assert_optimizes(model, [(2, 3, 33, 47)])


def test_the_result_is_an_ordinary_module():
    model, other = (lively(timm.create_model(SMALL)).eval().requires_grad_(False) for _ in range(2))
    fast, x = shuffleformer.optimize(model), torch.randn(2, 3, 40, 56)
    want = fast(x)
    assert len(fast.state_dict()) == len(model.state_dict()) == 52
    for twin in (copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))):
        assert torch.equal(twin(x), want)
    fast.load_state_dict(shuffleformer.optimize(other).state_dict())
    torch.testing.assert_close(fast(x), other(x), atol=2e-4, rtol=1e-4)
    torch.testing.assert_close(fast.double()(x), other.double()(x.double()), atol=2e-4, rtol=1e-4)


def test_a_missing_compiler_costs_one_line(capsys):
    with torch._inductor.config.patch({"cpp.cxx": ("no-such-compiler",), "fx_graph_cache": False}):
        function = CompiledIfPossible(lambda x: (x * 3.25).abs() + 1)
        assert [function(torch.tensor([-2.0, 4])).tolist() for _ in range(2)] == [[7.5, 14]] * 2
    assert capsys.readouterr().err.count("Running without torch.compile") == 1


def test_without_triton_the_pytorch_path_runs(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "shuffleformer.engines.cuda.blocks", None)
    monkeypatch.delattr("shuffleformer.engines.cuda.blocks", raising=False)
    model = timm.create_model(SMALL)
    assert with_kernels(model) is model
    assert len(capsys.readouterr().err.splitlines()) == 1


@pytest.fixture
def optimised_calls(monkeypatch):
    calls, forward = [], Optimized.forward
    monkeypatch.setattr(Optimized, "forward", lambda self, x: calls.append(len(x)) or forward(self, x))
    return calls


def test_eval_optimises_only_a_large_job_and_scores_the_same(stripe_classifier, optimised_calls, monkeypatch):
    job = {"model": stripe_classifier, "data": stripe_classifier.parent / "data", "device": "cpu", "precision": "fp32"}
    small = shuffleformer.evaluate(**job)
    assert not optimised_calls
    monkeypatch.setitem(pytorch.PIXELS_TO_REPAY, "cpu", 120 * 32 * 32)
    large = shuffleformer.evaluate(**job)
    assert all(large.pop(key) == small.pop(key) for key in ("per_class", "largest_class"))
    assert large == pytest.approx(small, rel=1e-5)
    assert optimised_calls == [120]


def test_a_predictor_is_optimised(trained, optimised_calls):
    shuffleformer.load(trained, device="cpu", precision="fp32")(trained.parent / "data/val/red/0.png")
    assert optimised_calls == [1]


def test_frozen_weights_are_constants_of_the_compiled_graph():
    inputs = []

    def backend(graph, examples):
        inputs.append(len(examples))
        return graph

    for frozen in (False, True):
        torch.compiler.reset()
        with torch.no_grad():
            CompiledIfPossible(torch.nn.Linear(2, 2), frozen=frozen, backend=backend)(torch.ones(2))
    assert inputs == [3, 1]
