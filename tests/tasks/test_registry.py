"""A task has one owner."""

import re
from pathlib import Path

import pytest
from grading.task import TASK as GRADING
from helpers import QUICK, history

import shuffleformer
from shuffleformer import UserError
from shuffleformer.tasks.registry import TASKS

SOURCE = Path(shuffleformer.__file__).parent


def test_nothing_outside_a_tasks_folder_names_it_or_imports_from_it():
    folders = [task.findings.parent for task in TASKS.values()]
    quoted, imported = "|".join(TASKS), "|".join(folder.name for folder in folders)
    allowed = {SOURCE / "tasks/registry.py", SOURCE / "store/migrations.py"}
    others = [path for path in SOURCE.rglob("*.*") if path.suffix in (".py", ".html") and path.parent not in folders]
    naming = [
        path for path in others if re.search(rf"[\"']({quoted})[\"']|tasks\.({imported})\b", path.read_text("utf-8"))
    ]
    assert len(others) > 200
    assert set(naming) == allowed


def test_a_new_task_is_one_folder_and_one_registration(monkeypatch, cli, data, tmp_path):
    monkeypatch.setitem(TASKS, GRADING.name, GRADING)
    for power in (1, 2):
        best = shuffleformer.train(data, tmp_path / str(power), **QUICK, task="grade", grade_power=power)
    assert history(tmp_path / "1")[0]["train_loss"] != history(tmp_path / "2")[0]["train_loss"]
    run = tmp_path / "2"
    assert all(
        words in (run / "report.html").read_text() for words in ("within one grade", "near enough", "grade_power")
    )
    assert shuffleformer.train(out=run, resume=True) == best
    assert f"within one grade {best['near']:.2f}%" in cli("eval", run, "--data", data)[1]
    assert re.search(r"png +grade [012]", cli("predict", run, data / "val")[1])
    with pytest.raises(UserError, match="--grade-power is for --task grade, but the task is classify"):
        shuffleformer.train(data, tmp_path / "other", **QUICK, grade_power=1)
