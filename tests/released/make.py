"""Writes stored/ with the code of the first release, ead7978. It shows where those files come from: never renew them.

In an environment without an editable install, which would come before PYTHONPATH:

git worktree add ../release ead7978
PYTHONPATH=../release/src:../release/tests python tests/released/make.py
"""

import json
import lzma
import shutil
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import observing
import timm
import torch
import torch.nn.functional as F
from helpers import SMALL, scene
from observing import MACHINE, answer, interrupted
from PIL import Image
from safetensors.torch import load_file, save_file
from timm.models._hub import save_for_hf

import shuffleformer

STORED = Path(__file__).resolve().parent / "stored"
HOME = "/home/user/project"
NARROW = {"depths": [1, 1, 2, 1], "dims": [8, 8, 12, 16]}
CLASSES = ("class 2", "class 10", "Zebra", "éclair")  # natural order is not that of the code points
SHORT = {"init": "start", "image_size": 32, "batch_size": 8} | MACHINE


def save(image, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def stripes(kind, seed):
    """The class is the direction of the stripes, whatever their colours. A mirror image keeps it."""
    random = np.random.default_rng([kind, seed])
    y, x = np.mgrid[: random.integers(36, 48), : random.integers(36, 48)] // random.integers(3, 6)
    colours = np.array([random.integers(0, 110, 3), random.integers(140, 256, 3)], np.uint8)
    return Image.fromarray(colours[(x, y, x + y, x * y)[kind] % 2])


def write_classes(folder, count, seed, classes=CLASSES, names=("{}.png",)):
    for kind, name in enumerate(classes):
        for number in range(count + kind % 2):
            save(stripes(kind, seed + number), f"data/{folder}/{name}/{names[number % len(names)].format(number)}")


def write_masks(layout, splits, encode):
    for seed, (split, count) in enumerate(splits.items()):
        for number in range(count):
            photo, mask = scene([seed, number])
            save(photo.quantize(6).convert("RGB"), f"data/{layout.format(half='images', split=split)}/{number}.png")
            half = "annotations" if "ade20k" in layout else "masks"
            save(Image.fromarray(encode(mask)), f"data/{layout.format(half=half, split=split)}/{number}.png")


def with_ignored_rows(mask):
    return np.pad(mask[2:], ((2, 0), (0, 0)), constant_values=255)


def write_data():
    write_classes("split/train", 6, 0)
    write_classes("split/val", 3, 100)
    write_classes("unsplit", 12, 200)
    odd_names = ("{}.png", "deeper/{}.BMP", "Bild ü {}.jpg")
    write_classes("spelled/Training", 3, 300, names=odd_names)
    write_classes("spelled/valid", 1, 400, CLASSES[:3])
    write_classes("spelled/TEST", 1, 500)
    for stray in ("loose.png", "Zebra/.hidden.png", "__MACOSX/0.png"):
        save(stripes(0, 0), f"data/spelled/Training/{stray}")
    Path("data/spelled/Training/Zebra/notes.txt").write_text("not a picture")
    write_classes("train_only/train", 4, 600)
    write_classes("train_only/test", 1, 700)
    synsets, rows = ("n01440764", "n01443537"), ["ImageId,PredictionString"]
    write_classes("kaggle/ILSVRC/Data/CLS-LOC/train", 2, 800, synsets, ("{}.JPEG",))
    for number in range(3):
        save(stripes(number % 2, 900), f"data/kaggle/ILSVRC/Data/CLS-LOC/val/ILSVRC2012_val_{number:08}.JPEG")
        rows.append(f"ILSVRC2012_val_{number:08},{synsets[number % 2]} 1 2 30 30 ")
    Path("data/kaggle/LOC_val_solution.csv").write_text("\n".join(rows))
    for number in range(12):
        save(stripes(number % 4, 1000 + number), f"data/photos/{number}.png")

    write_masks("masks_below/{half}/{split}", {"train": 6, "val": 3}, with_ignored_rows)
    Path("data/masks_below/classes.txt").write_text("red\ngreen\nblue\n")
    write_masks("masks_above/{split}/{half}", {"train": 3, "valid": 1}, lambda m: np.uint8(255) * (m == 1))
    colours = np.array([(128, 0, 0), (0, 128, 0), (0, 0, 128)], np.uint8)
    write_masks("masks_unsplit/{half}", {"": 6}, lambda m: colours[m])
    Path("data/masks_unsplit/colors.txt").write_text("red 128 0 0\ngreen 0 128 0\nblue 0 0 128\n")
    write_masks("ade20k/ADEChallengeData2016/{half}/{split}", {"training": 3, "validation": 2}, lambda m: m)
    table = "Idx\tRatio\tTrain\tVal\tName\n1\t0.5\t3\t2\twall\n2\t0.5\t3\t2\tbuilding, edifice\n"
    Path("data/ade20k/ADEChallengeData2016/objectInfo150.txt").write_text(table)


def write_classifier():
    """From a narrow Minute in timm's format, so that no test model has to be registered to open it."""
    torch.manual_seed(0)
    network = timm.create_model("shuffleformer_minute", num_classes=4, **NARROW)
    save_for_hf(network, "start", {"label_names": CLASSES}, model_args=NARROW, safe_serialization=True)
    shuffleformer.train("data/unsplit", "classifier", recipe="default", epochs=12, eval_every=20, lr=0.01, **SHORT)
    shuffleformer.export("classifier", "classifier.onnx")
    answer("export classifier --out classifier-int8.onnx --int8 --data data/unsplit")


def write_segmenter():
    """A run's model folder, whose wide convolutions get periodic weights that compress. The rest is fitted to them."""
    shuffleformer.train("data/masks_below", "segmenting", steps=1, fit=(128, 64), **SHORT)
    shutil.move("segmenting/best", "segmenter")
    network = shuffleformer.SemanticFPN("shuffleformer_minute", 3, **NARROW)
    network.load_state_dict(load_file("segmenter/model.safetensors"))
    torch.manual_seed(0)
    for weight in (parameter.requires_grad_(False) for parameter in network.parameters() if parameter.numel() > 10**5):
        weight.copy_(0.02 * torch.randn(251)[torch.arange(weight.numel()) % 251].view_as(weight))
    photos, masks = (np.stack(part) for part in zip(*(scene([0, number]) for number in range(3)), strict=True))
    images = (torch.from_numpy(photos).permute(0, 3, 1, 2) / 255 - 0.45) / 0.225
    optimizer = torch.optim.Adam(network.parameters(), 3e-3)
    for _ in range(25):
        optimizer.zero_grad()
        F.cross_entropy(network(images), torch.from_numpy(masks).long()).backward()
        optimizer.step()
    tensors = {name: tensor.contiguous() for name, tensor in network.state_dict().items()}
    save_file(tensors, "segmenter/model.safetensors", {"format": "pt"})


def write_stopped_runs():
    """Each stops between two evaluations, and between two renewals of Muon's whitening."""
    recipes = {
        "stopped": (10, {"recipe": "default", "muon_refresh": 3, "class_weights": "sqrt"}),
        "stopped-imagenet": (5, {"recipe": "imagenet", "ema": 0.9, "lr": 3e-3, "seed": 5}),
        "stopped-student": (5, {"init": "classifier/best", "teacher_size": 48}),
    }
    for name, (updates, recipe) in recipes.items():
        with interrupted(updates):
            shuffleformer.train(out=name, steps=10, eval_every=4, **SHORT | recipe | observing.STOPPED[name])
    with interrupted(6):
        recipe = {"model": SMALL, "image_size": 32, "batch_size": 8, "steps": 4, "optimizer": "adamw"}
        shuffleformer.ablate("data/split", "ablation", tables="none", seeds=2, **recipe, **MACHINE)


def pack(name, *entries):
    def anonymous(member):
        assert member.isdir() or str(Path.cwd()).encode() not in Path(member.name).read_bytes(), member.name
        return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)

    for path in [path for entry in entries for path in Path(entry).rglob("*")]:
        if path.suffix in (".yaml", ".html"):
            path.write_text(path.read_text().replace(str(Path.cwd()), HOME))
        elif path.name.startswith("events.out"):
            path.rename(path.with_name(".".join([*path.name.split(".")[:4], "host"])))
    with tarfile.open(STORED / f"{name}.tar.xz", "w:xz", preset=9 | lzma.PRESET_EXTREME) as archive:
        for entry in entries:
            archive.add(entry, filter=anonymous)


def note(name, value):
    (STORED / f"{name}.json").write_text(json.dumps(value, indent=1) + "\n")


def main():
    write_data()
    write_classifier()
    write_segmenter()
    write_stopped_runs()
    pack("data", "data")
    pack("classifier", "start", "classifier")
    pack("onnx", "classifier.onnx", "classifier-int8.onnx")
    pack("segmenter", "segmenter")
    pack("stopped", *observing.STOPPED)
    pack("ablation", "ablation")

    note("answers", {name: answer(command) for name, command in observing.QUERIES.items()})
    shutil.copytree("predicted/masks", "expected/masks")
    for name, places in observing.STOPPED.items():
        shuffleformer.train(out=name, resume=True, **places)
        shutil.copy(f"{name}/last/model.safetensors", f"expected/{name}.safetensors")
    ablation = answer(observing.ABLATE)
    shutil.copy("ablation/shuffle/seed-1/metrics.jsonl", "expected")
    pack("expected", "expected")
    note("finished", {name: observing.history(name) for name in observing.STOPPED} | {"ablation": ablation})


if __name__ == "__main__":
    STORED.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        main()
