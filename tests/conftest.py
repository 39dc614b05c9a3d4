import gc
import os
import tarfile
from pathlib import Path
from unittest import mock

import pytest
import torch
from helpers import QUICK, striped_scene, write_scenes, write_splits, write_stripes
from hypothesis import settings

import shuffleformer
from shuffleformer.cli.main import main
from shuffleformer.report import plots

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # some tests import ONNX Runtime themselves

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

PACKS = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session", autouse=True)
def _cache_of_its_own(tmp_path_factory):
    os.environ["SHUFFLEFORMER_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def _each_curve_is_drawn_once():
    """Many tests repeat a run, and drawing its report takes longer than its training."""
    draw, drawn = plots._panel, {}

    def panel(*arguments):
        if (key := repr(arguments)) not in drawn:
            drawn[key] = draw(*arguments)
        return drawn[key]

    with mock.patch.object(plots, "_panel", panel):
        yield


def pytest_configure():
    if "PYTEST_XDIST_WORKER" in os.environ:  # the workers share the cores
        os.environ["OMP_NUM_THREADS"] = "1"
        torch.set_num_threads(1)


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks through all that torch and its kin have imported


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def pack(tmp_path_factory):
    """Unpacks one of the real data sets, which are not part of the repository."""

    def unpack(name):
        if not (PACKS / f"{name}.tar").exists():
            pytest.skip(f"needs ../shared/data/{name}.tar")
        folder = tmp_path_factory.mktemp(name)
        with tarfile.open(PACKS / f"{name}.tar") as archive:
            archive.extractall(folder, filter="data")
        return folder

    return unpack


@pytest.fixture
def data(tmp_path):
    return write_splits(tmp_path / "data")


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A run that tells red, green and blue apart. Tests must not change it."""
    folder = tmp_path_factory.mktemp("trained")
    shuffleformer.train(write_splits(folder / "data"), folder / "run", **QUICK | {"epochs": 12, "lr": 5e-3})
    return folder / "run"


@pytest.fixture(scope="session")
def stripe_classifier(tmp_path_factory):
    """For comparing scores: its task needs the blocks, and it makes mistakes. Its data lies beside it."""
    folder = tmp_path_factory.mktemp("stripes")
    settings = QUICK | {"steps": 90, "epochs": None, "eval_every": 90, "batch_size": 32, "lr": 1e-2, "flip": False}
    shuffleformer.train(write_stripes(folder / "data"), folder / "run", **settings, crop=False)
    return folder / "run"


@pytest.fixture(scope="session")
def stripe_segmenter(tmp_path_factory, stripe_classifier):
    """The same for masks."""
    folder = tmp_path_factory.mktemp("striped_scenes")
    write_scenes(folder / "data", counts=(("train", 16), ("val", 4)), draw=striped_scene)
    settings = QUICK | {"steps": 30, "epochs": None, "eval_every": 30, "lr": 2e-3, "flip": False, "scale_range": (1, 1)}
    shuffleformer.train(
        folder / "data", folder / "run", **settings, init=stripe_classifier, recipe="default", optimizer="adamw"
    )
    return folder / "run"


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and returns its exit status, standard output and standard error."""

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run
