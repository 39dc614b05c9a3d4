"""Writes stored/second.* with the code of the second release, 07b46e9. Like make.py, it is never run again.

git worktree add ../release 07b46e9
PYTHONPATH=../release/src:../release/tests python tests/released/make_second.py
"""

import shutil
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

import observing
import yaml
from make import SHORT, STORED, note, pack, write_masks
from observing import answer, history, interrupted
from shuffleformer.datasets.opening import open_dataset

import shuffleformer
from shuffleformer.config.files import read_config


def write_data():
    Path("second").mkdir()
    rows = [f"{number}.png,{'|'.join(['a', 'b', 'c'][number % 3 :][:2])}" for number in range(12)]
    Path("second/tags.csv").write_text("\n".join(["file,labels", *rows]))
    # This release passed over the list, and held photos out by itself.
    shutil.copytree("data/unsplit", "second/listed")
    Path("second/listed/test.txt").write_text("Zebra/0.png\nZebra/1.png\n")
    write_masks("greys/{half}", {"": 6}, lambda mask: mask * 7)
    shutil.move("data/greys", "second/masks")


def read_for_a_segmenter():
    """Its state is too large to keep, so this is what it says of its data."""
    shuffleformer.train("second/masks", "segmenting", steps=1, **SHORT)
    settings = yaml.safe_load(Path(shutil.copy("segmenting/config.yaml", "second/segmenter.yaml")).read_text())
    data = open_dataset(read_config(Path("second/segmenter.yaml")))
    spec = shuffleformer.load(settings["out"])._inference.spec.model_dump(mode="json")
    return {"spec": spec, "fingerprint": data.fingerprint(), "class_counts": data.class_counts.tolist()}


def main():
    for name in ("data", "classifier"):
        with tarfile.open(STORED / f"{name}.tar.xz") as archive:
            archive.extractall(filter="data")
    write_data()
    tuning = SHORT | {"init": "classifier/best"}
    shuffleformer.train("data/unsplit", "second/classifier", steps=4, **tuning)
    shuffleformer.export("second/classifier", "second/classifier.onnx")
    Path("second/classifier/state.safetensors").unlink()
    for name, places in observing.STOPPED_SECOND.items():
        with interrupted(5):
            shuffleformer.train(out=name, steps=8, eval_every=4, optimizer="adamw", **tuning | places)
    segmenter = read_for_a_segmenter()
    pack("second", "second")
    answers = {name: answer(command) for name, command in observing.QUERIES_SECOND.items()}
    for name, places in observing.STOPPED_SECOND.items():
        shuffleformer.train(out=name, resume=True, **places)
    finished = {name: history(name) for name in observing.STOPPED_SECOND}
    note("second", {"answers": answers, "finished": finished, "segmenter": segmenter})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        main()
