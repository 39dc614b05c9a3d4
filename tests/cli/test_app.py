import json
import os
import re
import subprocess
import sys

import pytest
import yaml
from helpers import SMALL

from shuffleformer import console
from shuffleformer.config.settings import TrainConfig, flag


def test_the_commands_work_together_and_json_is_pure(cli, data, tmp_path, monkeypatch):
    monkeypatch.setattr(console, "PLAIN_LINE_SECONDS", 0)
    run = tmp_path / "run"
    status, out, log = cli(
        *("train", "--data", data, "--out", run, "--model", SMALL, "--epochs", 2, "--image-size", 32, 48),
        *("--no-flip", "--mixer", "pool", "--precision", "fp32", "--json"),
    )
    assert status == 0
    assert "images/s" in log
    assert "\x1b" not in log
    stored = yaml.safe_load((run / "config.yaml").read_text())
    assert (stored["image_size"], stored["flip"], stored["mixer"]) == ([32, 48], False, "pool")
    scores = json.loads(cli("eval", run, "--data", data, "--precision", "fp32", "--json")[1])
    assert scores.items() <= json.loads(out).items()
    predictions = json.loads(cli("predict", run, data / "val", "--precision", "fp32", "--json")[1])
    right = [f"/{one['top'][0]['label']}/" in one["path"] for one in predictions]
    assert 100 * sum(right) / 9 == pytest.approx(scores["top1"])
    assert json.loads(cli("info", run, "--json")[1])[0]["image_size"] == [32, 48]


def test_results_for_people(cli, trained, data):
    assert "top-1 100.00%, balanced accuracy 100.00% on 9 images" in cli("eval", trained, "--data", data)[1]
    assert cli("predict", trained, data / "val/red/0.png")[1].split()[:2] == [str(data / "val/red/0.png"), "red"]
    assert "29,488,648" in cli("info", "shuffleformer_tiny")[1]


def test_predict_finishes_the_rest_and_exits_with_1(cli, trained, data, tmp_path):
    (data / "val" / "[bold]\x1b[2J.jpg").write_bytes(b"")
    status, out, log = cli("predict", trained, data / "val", "--out", tmp_path / "out", "--json")
    assert (status, len(json.loads(out))) == (1, 9)
    assert r"[bold]\x1b[2J.jpg" in log
    assert len((tmp_path / "out" / "predictions.csv").read_text().splitlines()) == 10


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("trian", 'Did you mean "train"'),
        ("train --data DATA", "--out"),
        ("train --out OUT", "--data"),
        ("train --data nowhere --out OUT", "does not exist"),
        ("train --data DATA --out DATA/val/red/0.png", "is a file"),
        ("train --data DATA --out OUT --epoch 3", "Did you mean --epochs"),
        ("train --data DATA --out OUT --epochs 0", "--epochs cannot be"),
        ("train --data DATA --out OUT --lr fast", "--lr cannot be"),
        ("train --data DATA --out OUT --image-size 1 2 3", "height and width"),
        ("train --data DATA --out OUT --model shuffleformer_tini", "Did you mean 'shuffleformer_tiny'"),
        ("train --data DATA --out OUT --model resnet18 --mixer pool", "--mixer is a ShuffleFormer setting"),
        ("train --data DATA --out OUT --kernel-size 4", "odd"),
        ("train --data DATA --out OUT --device cuda:99", "no device"),
        ("train --data DATA --out OUT --num-classes 5", "has 3 classes"),
        ("train --data DATA --out OUT --rand-augment strong", "--rand-augment"),
        ("train --data DATA --out OUT --config nowhere.yaml", "Cannot read"),
        ("train --data DATA --out OUT --init RUN --kernel-size 7", "does not fit"),
        ("train --data DATA --out OUT --init RUN --model resnet18", "Leave --model out"),
        ("eval shuffleformer_minute --data DATA", "No pretrained weights"),
        ("eval resnet50.a9 --data DATA", "no weights named"),
        ("eval DATA --data DATA", "not a run folder"),
        ("eval RUN --data DATA --split test", "only for: train, val"),
        ("predict RUN", "Give image files"),
        ("predict RUN nowhere", "does not exist"),
        ("predict RUN RUN", "no images"),
        ("info resnet18 --mixer pool", "cannot be built"),
    ],
)
def test_a_mistake_gets_two_lines_and_status_2(cli, data, trained, tmp_path, command, message):
    places = {"DATA": data, "OUT": tmp_path / "out", "RUN": trained}
    status, out, log = cli(
        *(
            f"{places.get(head, head)}{slash}{rest}"
            for head, slash, rest in (word.partition("/") for word in command.split())
        )
    )
    assert (status, out) == (2, "")
    assert message in log
    assert len(log.splitlines()) <= 2
    assert not (tmp_path / "out").exists()


def test_python_dash_m():
    out = subprocess.check_output([sys.executable, "-m", "shuffleformer", "info", "--json"])
    assert [row["params"] for row in json.loads(out)][:3] == [11_995_048, 21_676_648, 29_488_648]


def test_trains_help_has_every_setting_with_a_newcomers_first_and_shows_defaults():
    command = [sys.executable, "-m", "shuffleformer", "train", "--help"]
    text = subprocess.check_output(command, env=os.environ | {"COLUMNS": "300"}, text=True)
    assert all(f"{flag(name)} " in text for name in TrainConfig.whole().model_fields)
    assert text.index("Start here") < text.index("--data PATH") < text.index("--epochs INT") < text.index("--task")
    _, first, *_, last = text.split("╭─")
    assert len(re.findall(r"^│ --", first, re.MULTILINE)) == 12
    assert last.startswith(" The paper's experiments")
    assert "--mixer" in last
    assert re.search(r"--val-fraction .*\[default: 0.2\]", text)
    assert re.search(r"--lr .*\[default: from the recipe\]", text)
