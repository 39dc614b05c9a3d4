"""What `predict` costs from a cold start, and what a loaded model takes a photo.

python benchmarks/cold_start.py MODEL PHOTO_FOLDER
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STARTS, LOADS = 3, 2
WARM = """
import statistics, sys, time, shuffleformer
predictor, times = shuffleformer.load(sys.argv[1]), []
for photo in sys.argv[2:]:
    started = time.perf_counter()
    predictor(photo)
    times.append(time.perf_counter() - started)
print(statistics.median(times[2:]))
"""


def cold(model, photo):
    """Seconds, and the peak of resident memory in MB."""
    with tempfile.TemporaryDirectory() as out:
        started = time.perf_counter()
        command = [sys.executable, "-m", "shuffleformer", "predict", model, photo, "--out", out]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"This failed: {command}")
        return time.perf_counter() - started, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main(model, folder):
    photos = sorted(Path(folder).rglob("*.jpg"))[:12]
    seconds, megabytes = map(statistics.median, zip(*(cold(model, photos[0]) for _ in range(STARTS)), strict=True))
    warm = [float(subprocess.check_output([sys.executable, "-c", WARM, model, *photos])) for _ in range(LOADS)]
    print(
        f"cold {seconds:.2f} s, {megabytes:.0f} MB; loaded {', '.join(f'{1000 * one:.0f}' for one in warm)} ms a photo"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
