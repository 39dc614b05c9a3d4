"""Plants wrong labels and resized copies in a copy of some class folders, and measures what `audit` finds.

python benchmarks/audit_quality.py flowers --copies 150 --seeds 5    # needs cleanlab, the yardstick
python benchmarks/audit_quality.py --search 100000                   # the search alone, on random embeddings
"""

import argparse
import resource
import shutil
import tempfile
import time
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

from shuffleformer.auditing import audit, features
from shuffleformer.auditing.copies import SKETCH_SIDE
from shuffleformer.auditing.verdicts import judge_classes, label_features
from shuffleformer.datasets.targets import ClassIds
from shuffleformer.study.features import FrozenFeatures

SWAPPED, LOOKED_AT = 0.04, 0.08


def plant_copies(data, count):
    random, photos, pairs = np.random.default_rng(0), sorted(data.rglob("*.jpg")), set()
    for photo in (photos[i] for i in random.choice(len(photos), count, replace=False)):
        image, scale = Image.open(photo).convert("RGB"), random.choice([0.5, 0.75, 1.5])
        method = Image.Resampling[random.choice(["BILINEAR", "BICUBIC", "LANCZOS"])]
        copy = photo.with_name(f"copy-{photo.name}")
        image.resize([round(side * scale) for side in image.size], method).save(
            copy, quality=int(random.integers(50, 96))
        )
        pairs.add(frozenset((str(photo), str(copy))))
    return pairs


def watched_audit(data, out):
    """The result, what the labels were judged by, and the CPU seconds of embedding and of everything."""
    embed, seconds = FrozenFeatures.of, []

    def timed(*arguments, **options):
        started = time.process_time()
        found = embed(*arguments, **options)
        seconds.append(time.process_time() - started)
        return found

    with (
        mock.patch.object(FrozenFeatures, "of", timed),
        mock.patch.object(audit, "judge_classes", wraps=judge_classes) as judge,
    ):
        started = time.process_time()
        result = audit.audit(data, out, workers=0)
        return result, *judge.call_args.args, sum(seconds), time.process_time() - started


def cleanlab_order(embeddings, labels):
    from cleanlab.count import estimate_cv_predicted_probabilities
    from cleanlab.rank import get_label_quality_scores
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import StandardScaler

    model = LogisticRegression(C=0.03)
    probabilities = estimate_cv_predicted_probabilities(
        StandardScaler().fit_transform(embeddings), labels, model, seed=0
    )
    return np.argsort(get_label_quality_scores(labels, probabilities))


def swapped_labels_found(seen, targets, seed):
    """The shares of them in the first 8% of all photos, by audit's suspects and by cleanlab. Copies count once."""
    rows, classes = np.unique(seen.firsts), len(targets.names)
    seen = replace(
        seen,
        positions=np.arange(len(rows)),
        embeddings=seen.embeddings[rows],
        earlier=seen.earlier[rows],
        firsts=np.arange(len(rows)),
        groups=seen.groups[rows],
    )
    random, labels = np.random.default_rng(seed), targets.ids[rows]
    wrong = random.choice(len(rows), round(SWAPPED * len(rows)), replace=False)
    labels[wrong] = (labels[wrong] + random.integers(1, classes, len(wrong))) % classes
    verdicts = judge_classes(seen, ClassIds(labels, targets.names))
    ours = sorted((i for i, verdict in enumerate(verdicts) if verdict.is_suspect), key=lambda i: -verdicts[i].score)
    orders = ours, cleanlab_order(label_features(seen), labels)
    return [np.isin(wrong, order[: round(LOOKED_AT * len(rows))]).mean() for order in orders]


def measure(source, copies, seeds, out):
    with tempfile.TemporaryDirectory() as scratch:
        data = shutil.copytree(source, Path(scratch, source.name))
        planted = plant_copies(data, copies)
        result, seen, targets, embedding, everything = watched_audit(data, out)
    pairs = {frozenset(pair) for group in result["duplicates"] for pair in combinations(group, 2)}
    others = {frozenset(path.replace("copy-", "") for path in pair) for pair in pairs - planted}
    print(f"{result['images']} photos: {everything:.0f} CPU seconds, of which embedding {embedding:.0f}")
    print(f"{len(pairs & planted)} of {len(planted)} copies found; other pairs: {[*map(sorted, others)]}", flush=True)
    for seed in range(seeds):
        print("swapped labels found: audit {:.1%}, cleanlab {:.1%}".format(*swapped_labels_found(seen, targets, seed)))


def search(count):
    random = np.random.default_rng(0)
    embeddings = random.standard_normal((count, 768), np.float32)
    sketches = random.integers(256, size=(count, SKETCH_SIDE, SKETCH_SIDE, 3), dtype=np.uint8)
    embeddings[-1000:], sketches[-1000:] = embeddings[:1000] + 0.2 * embeddings[1000:2000], sketches[:1000]
    started = time.process_time()
    firsts, _ = features.compare(embeddings, sketches, np.arange(count))
    print(
        f"{count} embeddings: {time.process_time() - started:.0f} CPU seconds, "
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10:.0f} MB at most, "
        f"{np.sum(firsts[-1000:] == np.arange(1000))} of 1000 copies found"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--out", type=Path, help="for the page")
    for flag, default in (("--copies", 100), ("--seeds", 3), ("--search", 0)):
        parser.add_argument(flag, type=int, default=default)
    given = parser.parse_args()
    search(given.search) if given.search else measure(given.data, given.copies, given.seeds, given.out)
