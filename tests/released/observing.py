"""What a user can see of the package. make.py notes it for the release, and the tests hold today's code to that.

Only public functions, the command line and written files are used, so this runs on every release.
"""

import io
import json
import signal
from contextlib import contextmanager, redirect_stdout
from itertools import count
from pathlib import Path

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from shuffleformer.cli.main import main

MACHINE = {"device": "cpu", "precision": "fp32", "workers": 0}
MACHINE_FLAGS = "--device cpu --precision fp32 --workers 0"
ABLATE = f"ablate --data data/split --out ablation --tables none --seeds 2 {MACHINE_FLAGS}"

# Each is run in the folder of the unpacked archives.
QUERIES = {
    "held-out images": f"eval classifier --data data/unsplit {MACHINE_FLAGS}",
    "a run as a model": f"eval stopped --data data/split --flip {MACHINE_FLAGS}",
    "classifier's predictions": f"predict classifier/best data/photos {MACHINE_FLAGS}",
    "segmenter's scores": f"eval segmenter --data data/masks_below {MACHINE_FLAGS}",
    "segmenter in windows": f"eval segmenter --data data/masks_below --window 32 --scale 1.5 --flip {MACHINE_FLAGS}",
    "segmenter's predictions": f"predict segmenter data/masks_below/images/val --out predicted {MACHINE_FLAGS}",
    "ONNX scores": "eval classifier.onnx --data data/unsplit --workers 0",
    "ONNX predictions": "predict classifier.onnx data/photos --workers 0",
    "int8 ONNX scores": "eval classifier-int8.onnx --data data/unsplit --workers 0",
    "costs": "info shuffleformer_minute classifier segmenter --image-size 64 96",
}
# How each stopped run goes on, now that its files have moved.
STOPPED = {
    "stopped": {"data": "data/split"},
    "stopped-imagenet": {"data": "data/unsplit"},
    "stopped-student": {"data": "data/split", "teacher": "classifier/best", "unlabelled": "data/photos"},
}
# Those of the second release, which make_second.py stops.
STOPPED_SECOND = {
    "second/stopped": {"data": "data/unsplit"},
    "second/stopped-tags": {"data": "data/photos", "labels": "second/tags.csv"},
    "second/stopped-listed": {"data": "second/listed"},
}
QUERIES_SECOND = {
    "held-out images": f"eval second/classifier --data data/unsplit {MACHINE_FLAGS}",
    "calibrated predictions": f"predict second/classifier data/photos {MACHINE_FLAGS}",
    "several labels": f"eval second/stopped-tags --data data/photos --labels second/tags.csv {MACHINE_FLAGS}",
    "ONNX predictions": "predict second/classifier.onnx data/photos --workers 0",
}


def run(command):
    with redirect_stdout(io.StringIO()) as printed:
        status = main(command.split())
    assert status == 0, f"`{command}` exited with {status}"
    return printed.getvalue()


def answer(command):
    return json.loads(run(f"{command} --json"))


@contextmanager
def interrupted(updates):
    """Ctrl-C during that call of an optimiser. With Muon, each step makes two."""
    calls = count(1)

    def press(optimizer, *_):
        # L-BFGS fits a head, before any step.
        if not isinstance(optimizer, torch.optim.LBFGS) and next(calls) == updates:
            signal.raise_signal(signal.SIGINT)

    with register_optimizer_step_post_hook(press):
        try:
            yield
        except KeyboardInterrupt:
            return
    raise AssertionError("The run was not interrupted.")


def history(folder):
    return [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]
