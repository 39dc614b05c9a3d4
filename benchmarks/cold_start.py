"""What `predict` costs from a cold start, and what a loaded model takes a photo, in one or more source trees in turns.

python benchmarks/cold_start.py MODEL PHOTO_FOLDER [SRC...]
"""

import os
import site
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STARTS, LOADS = 3, 2
# Without the site module, because an editable install has an import hook that would come before any source tree.
PYTHON = [sys.executable, "-S"]
WARM = """
import statistics, sys, time, shuffleformer
predictor, times = shuffleformer.load(sys.argv[1]), []
for photo in sys.argv[2:]:
    started = time.perf_counter()
    predictor(photo)
    times.append(time.perf_counter() - started)
print(statistics.median(times[2:]))
"""


def cold(model, photo, environment):
    """Seconds, and the peak of resident memory in MB."""
    with tempfile.TemporaryDirectory() as out:
        started = time.perf_counter()
        command = [*PYTHON, "-m", "shuffleformer", "predict", model, photo, "--out", out]
        process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"This failed: {command}")
        return time.perf_counter() - started, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main(model, folder, *trees):
    photos = sorted(Path(folder).rglob("*.jpg"))[:12]
    libraries = os.pathsep.join(site.getsitepackages())
    environments = {tree: os.environ | {"PYTHONPATH": tree + os.pathsep + libraries} for tree in trees or ["src"]}
    starts, warm = ({tree: [] for tree in environments} for _ in range(2))
    for turn in range(STARTS):
        for tree, environment in environments.items():
            starts[tree].append(cold(model, photos[0], environment))
            if turn < LOADS:
                command = [*PYTHON, "-c", WARM, model, *photos]
                warm[tree].append(float(subprocess.check_output(command, env=environment)))
    for tree in environments:
        seconds, megabytes = map(statistics.median, zip(*starts[tree], strict=True))
        photo_ms = ", ".join(f"{1000 * value:.0f}" for value in warm[tree])
        print(f"{tree}: cold {seconds:.2f} s, {megabytes:.0f} MB; loaded {photo_ms} ms a photo")


if __name__ == "__main__":
    main(*sys.argv[1:])
