import shutil

import pytest
from helpers import COLOURS, QUICK, noisy, write_classes

import shuffleformer
from shuffleformer import UserError
from shuffleformer.config.settings import TrainConfig
from shuffleformer.datasets.wordnet import match_words
from shuffleformer.training.data import open_dataset


def read(root):
    return open_dataset(TrainConfig.of({"data": root}))


@pytest.mark.parametrize(("train", "val"), [("train", "valid"), ("training", "validation"), ("Train", "VAL")])
def test_splits_are_found_by_any_name_among_clutter(data, train, val):
    write_classes(data / "train", 1, {".ipynb_checkpoints": (0, 0, 0), "__MACOSX": (0, 0, 0)})
    (data / "train" / "notes").mkdir()
    (data / "train" / "red" / "notes.txt").write_text("x")
    (data / "train").rename(data / train)
    (data / "val").rename(data / val)
    found = read(data)
    assert (found.classes, len(found.train), len(found.val)) == (["blue", "green", "red"], 24, 9)


def test_train_can_be_a_class(tmp_path):
    assert read(write_classes(tmp_path, 5, {"bus": (0, 0, 0), "train": (9, 9, 9)})).classes == ["bus", "train"]


def test_classes_match_by_name(tmp_path, trained):
    write_classes(tmp_path / "a" / "train", 2, dict.fromkeys(["1", "10", "2", "e\u0301"], (0, 0, 0)))
    write_classes(tmp_path / "a" / "val", 1, dict.fromkeys(["10", "\u00e9"], (0, 0, 0)))
    found = read(tmp_path / "a")
    assert (found.classes, found.val.targets.ids.tolist()) == (["1", "2", "10", "é"], [2, 3])

    write_classes(tmp_path / "b" / "val", 4, {"red": COLOURS["red"]})
    scores = shuffleformer.evaluate(trained, tmp_path / "b")
    assert (scores["samples"], scores["top1"], list(scores["per_class"])) == (4, 100, ["red"])
    assert "top5" not in scores
    write_classes(tmp_path / "b" / "val", 1, {"gren": COLOURS["green"]})
    with pytest.raises(UserError, match=r"(?s)does not have: gren.*Did you mean 'green'"):
        shuffleformer.evaluate(trained, tmp_path / "b")


def test_imagenet_classes_match_in_words_where_that_is_unambiguous():
    classes = ["n01484850", "n02012849", "n03126707"]  # a shark, and the bird and the machine called crane
    assert match_words(["Great_White_Shark", "crane", "cat"], classes) == {"Great_White_Shark": 0}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "no images.\nExpected DATA/train/CLASS"),
        (["a.png", "b.png"], "no class folders.\nExpected"),
        (["train/a.png", "val/b.png"], "no class folders.\nExpected"),
        (["cat/a.png", "cat/b.png"], "one class"),
        (["cat/a.png", "dog/a.png"], "too few"),
        (["val/cat/a.png"], "no labels for a 'train' split"),
        (["train/a/a.png", "train/b/a.png", "val/c/a.png"], "training data does not have: c"),
        (["train/a/a.png", "val/a/a.png", "valid/a/a.png"], "both 'val' and 'valid'"),
    ],
)
def test_a_wrong_layout_is_explained(tmp_path, files, message):
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        noisy((0, 0, 0), 0).save(tmp_path / name)
    with pytest.raises(UserError, match=message):
        read(tmp_path)


@pytest.mark.parametrize("inside", ["", "train"])
def test_a_runs_own_unsplit_data_is_scored_on_its_held_out_part(tmp_path, capsys, inside):
    write_classes(tmp_path / "data" / inside, 10)
    best = shuffleformer.train(tmp_path / "data", tmp_path / "run", **QUICK)
    assert "holding out 6 of 30" in capsys.readouterr().err
    moved = shutil.move(tmp_path / "data", tmp_path / "moved")
    noisy((0, 0, 0), 0).save(moved / inside / "red" / "added.png")
    scores = shuffleformer.evaluate(tmp_path / "run" / "best", moved, precision="fp32")
    assert (scores["samples"], scores["per_class"]) == (6, best["per_class"])
    same_names = write_classes(tmp_path / "other", 10, seed=5)
    assert shuffleformer.evaluate(tmp_path / "run", same_names)["samples"] == 30
