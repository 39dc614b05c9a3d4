"""The package as users get it."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from helpers import COLOURS, noisy, write_classes
from pages import ROOT, commands
from PIL import Image

import shuffleformer
from shuffleformer.engines.native.network import set_for_inference

COMPILED = {".pyc", ".so", ".pyd"}


def install(requirement, target, **environment):
    """The dependencies come from this environment, and the package from `target`."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([*pip, "--target", target, requirement], check=True, env=os.environ | environment)
    # The checkout's editable install has an import hook, which would come before PYTHONPATH.
    hookless = "import sys; sys.meta_path[:] = [f for f in sys.meta_path if 'ScikitBuild' not in type(f).__name__]"
    (target / "sitecustomize.py").write_text(hookless)
    return target


def package_files(folder):
    files = (path for path in (folder / "shuffleformer").rglob("*") if path.is_file() and path.suffix not in COMPILED)
    return {path.relative_to(folder): path.read_bytes() for path in files}


def why_engine_is_missing(folder):
    code = "from shuffleformer.engines.native.network import why_missing; print(why_missing())"
    return subprocess.check_output(
        [sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": str(folder)}, text=True
    )


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    """Without the kernels that this processor would never choose. The editable install has compiled those."""
    return install(ROOT, tmp_path_factory.mktemp("wheel"), SKBUILD_CMAKE_DEFINE=f"ONLY={set_for_inference()}")


@pytest.fixture(scope="module")
def newcomers_folder(from_wheel, tmp_path_factory):
    """After the README's commands, run from the wheel and away from the checkout."""
    folder = tmp_path_factory.mktemp("newcomer")
    write_classes(folder / "pets", 5, {"cat": COLOURS["red"], "dog": COLOURS["blue"]})
    for png in list(folder.glob("pets/*/*")):  # like the photo: a few patches of noise teach nothing about JPEG's blur
        Image.open(png).save(png.with_suffix(".jpg"))
        png.unlink()
    (folder / "photos").mkdir()
    noisy(COLOURS["red"], 99).save(folder / "photos/a.jpg")
    options = {"cwd": folder, "env": os.environ | {"PYTHONPATH": str(from_wheel)}, "text": True}
    where = "from importlib.util import find_spec; print(find_spec('shuffleformer').origin)"
    assert subprocess.check_output([sys.executable, "-c", where], **options).startswith(str(from_wheel))
    outputs = [
        subprocess.check_output([from_wheel / "bin/shuffleformer", *line], **options)
        for line in commands(ROOT / "README.md")
    ]
    (folder / "outputs.txt").write_text("".join(outputs))
    return folder


def test_the_readmes_commands_train_predict_and_export(newcomers_folder):
    assert re.search(r"photos/a\.jpg +cat", (newcomers_folder / "outputs.txt").read_text())
    assert shuffleformer.load(newcomers_folder / "pets.onnx").classes == ["cat", "dog"]
    assert (newcomers_folder / "runs/pets/report.html").exists()


def test_a_git_url_without_a_compiler_installs_all_but_the_engine(from_wheel, tmp_path):
    clone = tmp_path / "clone"
    shutil.copytree(ROOT / "src", clone / "src")
    (clone / "cmake").mkdir()
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore", "cmake/CMakeLists.txt"):
        shutil.copy(ROOT / name, clone / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "Test"]):
        subprocess.run(["git", *identity, *step], cwd=clone, check=True)
    installed = install(f"git+{clone.as_uri()}", tmp_path / "site", CXX=str(tmp_path / "no-compiler"))
    python_side = {path: data for path, data in package_files(ROOT / "src").items() if "cpp" not in path.parts}
    assert package_files(installed) == package_files(from_wheel) == python_side
    assert why_engine_is_missing(from_wheel).strip() == "None"
    assert "install a C++ compiler" in why_engine_is_missing(installed)
