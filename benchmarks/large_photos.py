"""What `predict` takes for a 12-megapixel JPEG, beside decoding every pixel of it.

python benchmarks/large_photos.py MODEL PHOTO_FOLDER WORK_FOLDER [OTHER_SRC]

The JPEGs are made once, in WORK_FOLDER: enlarged photos with a sensor's noise, at a camera's quality. With OTHER_SRC,
the src folder of another version, the peer is that version. Each side is a whole command, from start to exit.
"""

import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

COUNT, SIZE, NOISE, QUALITY, ROUNDS = 40, (4000, 3000), 4, 92, 2
COMMAND = "import sys; from shuffleformer.cli.main import main; sys.exit(main())"
WHOLE = "from shuffleformer.images import fitting; fitting.LEAST_SIDE = 10**9; "


def make_photos(source, folder):
    folder.mkdir(parents=True, exist_ok=True)
    photos = sorted(Path(source).rglob("*.jpg"))
    grain = np.random.default_rng(0).normal(0, NOISE, (*SIZE[::-1], 1)).round().astype(np.int16)
    for number in range(COUNT):
        if not (path := folder / f"{number}.jpg").exists():
            large = Image.open(photos[number * len(photos) // COUNT]).convert("RGB").resize(SIZE)
            Image.fromarray((np.asarray(large) + grain).clip(0, 255).astype(np.uint8)).save(path, quality=QUALITY)
    print(f"{COUNT} JPEGs of {np.mean([path.stat().st_size for path in folder.glob('*.jpg')]) / 1e6:.1f} MB")


def run(code, environment, model, path):
    """Seconds of the processor and of the clock, and each photo's best guess."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    command = [sys.executable, "-c", code, "predict", model, path, "--json"]
    rows = json.loads(subprocess.check_output(command, env=os.environ | environment))
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return sum(after[:2]) - sum(before[:2]), time.perf_counter() - started, [row["top"][0] for row in rows]


def main(model, source, work, other=None):
    make_photos(source, folder := Path(work))
    sides = {"peer": (COMMAND, {"PYTHONPATH": other}) if other else (WHOLE + COMMAND, {}), "ours": (COMMAND, {})}
    rounds = [
        [run(*side, model, path) for side in sides.values() for path in (folder, folder / "0.jpg")]
        for _ in range(ROUNDS)
    ]
    peer, peer_one, ours, ours_one = (min(runs, key=lambda one: one[0]) for runs in zip(*rounds, strict=True))
    for i, name in enumerate(("processor", "clock")):
        theirs, own = (1000 * (every[i] - one[i]) / (COUNT - 1) for every, one in ((peer, peer_one), (ours, ours_one)))
        print(f"{name}: the command {peer[i]:.2f} s against {ours[i]:.2f} s, {peer[i] / ours[i]:.2f} times as fast")
        print(f"{name}: a further photo {theirs:.0f} ms against {own:.0f} ms, {theirs / own:.2f} times as fast")
    pairs = list(zip(peer[2], ours[2], strict=True))
    changes = [100 * abs(a["score"] - b["score"]) for a, b in pairs]
    print(f"The same label for {sum(a['label'] == b['label'] for a, b in pairs)} of {COUNT}.", end=" ")
    print(f"Scores differ by {np.mean(changes):.2f} points on average, and at most {max(changes):.2f}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
