import subprocess
import sys

STAND_IN = """
from pathlib import Path

with (Path(__file__).parents[1] / "imports").open("a") as log:
    log.write("imported\\n")

def load(model):
    return len
"""


def test_cold_start_runs_each_tree_and_not_the_installed_package(request, tmp_path):
    trees = [tmp_path / "old", tmp_path / "new"]
    for tree in trees:
        (tree / "shuffleformer").mkdir(parents=True)
        (tree / "shuffleformer/__init__.py").write_text(STAND_IN)
        (tree / "shuffleformer/__main__.py").touch()
    for name in "abc":
        (tmp_path / f"{name}.jpg").touch()
    script = request.config.rootpath / "benchmarks/cold_start.py"
    report = subprocess.check_output([sys.executable, script, "model", tmp_path, *trees], text=True)
    assert [line.split(": ")[0] for line in report.splitlines()] == list(map(str, trees))
    assert [len((tree / "imports").read_text().split()) for tree in trees] == [5, 5]
