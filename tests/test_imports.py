import subprocess
import sys
import tomllib
from importlib.metadata import distribution
from pathlib import Path

import pytest
from helpers import COLOURS, write_splits
from packaging.requirements import Requirement

import shuffleformer
from shuffleformer.images.preprocessing import Preprocessing
from shuffleformer.store.model_folder import write_model
from shuffleformer.store.spec import ModelSpec


def run(script):
    return subprocess.check_output([sys.executable, "-c", script], text=True)


def test_help_and_mistakes_need_no_torch():
    script = """
import sys
from shuffleformer.cli.main import main
print([main(words) for words in (["--help"], ["train", "--help"], ["trian"], ["train", "--epochs", "0"])])
print({"torch", "timm"} & set(sys.modules))
"""
    assert run(script).splitlines()[-2:] == ["[0, 0, 2, 2]", "set()"]


@pytest.mark.parametrize("imports", ["shuffleformer, timm", "timm, shuffleformer", "shuffleformer.ops.dispatch, timm"])
def test_the_models_are_registered_whichever_comes_first(imports):
    assert run(f"import {imports}; print(len(timm.list_models('shuffleformer*')))") == "7\n"


@pytest.fixture
def serving(tmp_path):
    """A script that predicts and scores on a CPU, and leaves the exit statuses in `statuses`."""
    for task in ("classify", "segment"):
        view = Preprocessing(input_size=(3, 32, 32))
        spec = ModelSpec(
            task=task,
            architecture="shuffleformer_minute",
            arguments={"depths": [1, 1, 1, 1], "dims": [16, 16, 32, 32]},
            classes=[*COLOURS],
            preprocessing=view,
        )
        write_model(tmp_path / task, spec, spec.build())
    write_splits(tmp_path / "data")
    return f"""
import os, sys, shuffleformer
from shuffleformer.cli.main import main
os.chdir({str(tmp_path)!r})
os.environ["CUDA_VISIBLE_DEVICES"] = ""
shuffleformer.load("./classify", engine="native")("data/val/red/0.png")
lines = "predict ./classify data/val", "predict ./segment data/val", "eval ./classify --data data --precision int8"
statuses = [main(line.split()) for line in lines]
"""


def test_a_shuffleformer_predicts_and_is_scored_on_a_cpu_without_torch(serving):
    assert run(serving + "print(statuses, {'torch', 'timm'} & {*sys.modules})").splitlines()[-1] == "[0, 0, 0] set()"


def link_with_requirements(name, site):
    package = distribution(name)
    for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
        if not (site / top).exists():
            (site / top).symlink_to(package.locate_file(top))
    for requirement in map(Requirement, package.requires or ()):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            link_with_requirements(requirement.name, site)


def test_the_base_install_is_enough_for_all_but_fine_tuning(serving, tmp_path, request):
    project = tomllib.loads((request.config.rootpath / "pyproject.toml").read_text())["project"]
    (site := tmp_path / "site").mkdir()
    (site / "shuffleformer").symlink_to(Path(shuffleformer.__file__).parent)
    for requirement in project["dependencies"]:
        link_with_requirements(Requirement(requirement).name, site)
    done = (
        "train --data data --out run --init ./classify --freeze",
        "eval run --data data --out scores",
        "audit --data data --model run",
        "embed run data --out features.npz",
    )
    refused = (
        "train --data data --out other",
        "predict resnet18 data",
        "predict run data --precision fp32",
        "export run --out a.onnx",
    )
    script = f"import sys; sys.path.insert(0, {str(site)!r})\n{serving}"
    script += f"print(statuses, *([main(line.split()) for line in lines] for lines in {(done, refused)}))"
    result = subprocess.run([sys.executable, "-I", "-S", "-c", script], text=True, capture_output=True)
    assert result.stdout.splitlines()[-1:] == ["[0, 0, 0] [0, 0, 0, 0] [2, 2, 2, 2]"], result.stderr
    assert result.stderr.count('pip install ".[train]"') == 4
    assert "Or add --freeze" in result.stderr
    assert not (site / "torch").exists()
