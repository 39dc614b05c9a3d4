"""How well frozen features transfer: python benchmarks/transfer.py flowers tiles steel --whole tiles steel

Each SET has a folder for each class in few/ and in test/, or in learn/ and new/ as the magnetic tiles have. Logistic
regression (standardised features, C = 0.03) learns on the first and is scored on the second. With --shots N the second
stays unseen: the score is the mean over 20 draws of N photos a class, on the rest of the first.

--time adds the network's milliseconds for one photo: ours on the native engine, and each peer in PyTorch,
ONNX Runtime and OpenVINO, in floats.
"""

import argparse
import copy
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
from runtimes import in_runtime, runtime_modes
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from shuffleformer.config.weights import CONVNEXT
from shuffleformer.engines.training import choose_hardware, place_for_training
from shuffleformer.experiments.contenders import prepare
from shuffleformer.experiments.timing import median_seconds
from shuffleformer.images.decoding import read_image
from shuffleformer.images.preprocessing import Preprocessing
from shuffleformer.loading.schedule import in_order
from shuffleformer.loading.tensors import normalize, to_tensor
from shuffleformer.ranks import ALONE
from shuffleformer.store.trained import open_model

OURS = ["shuffleformer_tiny.convnext_distilled", "shuffleformer_tiny_light.convnext_distilled"]
DINOV2 = "vit_small_patch14_dinov2.lvd142m"
PEERS = ["resnet18.a1_in1k", "resnet50.a1_in1k", CONVNEXT.repository.removeprefix("timm/"), DINOV2]


def open_network(model, size):
    """The network, its classes, and its view of a photo at about that size."""
    if model == DINOV2:
        side = round(size / 14) * 14  # whole patches
        return timm.create_model(model, pretrained=True, img_size=side), [], Preprocessing(input_size=(3, side, side))
    spec, network = open_model(model)
    return (
        network,
        spec.classes,
        spec.preprocessing.model_copy(update={"input_size": (3, size, size), "crop_pct": 0.875}),
    )


@torch.no_grad()
def features(network, view, hardware, folder):
    photos = [photo for kind in sorted(folder.iterdir()) for photo in sorted(kind.iterdir())]
    rows = []
    for batch in in_order(len(photos), 16):
        images = torch.stack([to_tensor(view.resize_and_crop(read_image(photos[i]))) for i in batch])
        with hardware.autocast():
            last = network.forward_features(normalize(images.to(hardware.device), view))
            rows.append(network.forward_head(last, pre_logits=True).float().cpu())
    return torch.cat(rows).numpy(), np.array([photo.parent.name for photo in photos])


def few_shot(x, labels, shots):
    random, scores = np.random.default_rng(0), []
    for _ in range(20):
        chosen = np.concatenate(
            [random.permutation(np.flatnonzero(labels == name))[:shots] for name in np.unique(labels)]
        )
        probe = make_pipeline(StandardScaler(), RidgeClassifier(x.shape[1] / 2)).fit(x[chosen], labels[chosen])
        scores.append(probe.score(np.delete(x, chosen, 0), np.delete(labels, chosen)))
    return np.mean(scores)


def score_set(network, view, hardware, folder, shots):
    first, second = ("learn", "new") if (folder / "learn").is_dir() else ("few", "test")
    few = features(network, view, hardware, folder / first)
    if shots:
        return few_shot(*few, shots)
    probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.03, max_iter=1000)).fit(*few)
    return probe.score(*features(network, view, hardware, folder / second))


def print_times(models, size):
    """All take turns, so that a busy moment slows them alike."""
    hardware, calls = choose_hardware("cpu", "fp32", ALONE), {}
    runtimes = {mode: partial(in_runtime, mode) for mode in runtime_modes() if not mode.endswith("int8")}
    for model in models:
        network, _, view = open_network(model, size)
        for mode in ["native-int16"] if model in OURS else ["eager", *runtimes]:
            timed = prepare(copy.deepcopy(network), mode, hardware, (1, *view.input_size), False, runtimes)
            calls[model, mode] = timed.call
    seconds = dict(zip(calls, median_seconds(list(calls.values()), hardware.device, 2), strict=True))
    for model in models:
        print(model, *(f"{mode} {1000 * time:.1f} ms" for (name, mode), time in seconds.items() if name == model))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", type=Path)
    parser.add_argument("--models", nargs="+", default=OURS + PEERS)
    parser.add_argument("--whole", nargs="+", default=[], help="the sets whose photos are resized whole, by name")
    parser.add_argument("--size", type=int, default=128)
    parser.add_argument("--shots", type=int)
    parser.add_argument("--time", action="store_true")
    parser.add_argument("--precision", default="auto", help="as for train")
    parser.add_argument("--imagenet", type=Path, help="adds the top-1 and top-5 of a model's own head on SYNSET/ here")
    args = parser.parse_args()
    hardware = choose_hardware("auto", args.precision, ALONE)
    for model in args.models:
        network, classes, view = open_network(model, args.size)
        place_for_training(network, hardware).eval()
        whole = view.model_copy(update={"crop_mode": "squash", "crop_pct": 1})
        scores = {
            folder.name: score_set(network, whole if folder.name in args.whole else view, hardware, folder, args.shots)
            for folder in args.sets
        }
        scores |= {"mean": np.mean(list(scores.values()))} if scores else {}
        if args.imagenet and len(classes) == 1000:
            x, labels = features(network, view, hardware, args.imagenet)
            best = network.get_classifier()(torch.from_numpy(x).to(hardware.device)).topk(5).indices.cpu()
            hits = np.array(classes)[best] == labels[:, None]
            scores |= {"top-1": hits[:, 0].mean(), "top-5": hits.any(1).mean()}
        print(model, *(f"{name} {100 * score:.1f}" for name, score in scores.items()), flush=True)
    if args.time:
        print_times(args.models, args.size)


if __name__ == "__main__":
    main()
