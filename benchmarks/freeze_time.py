"""`train --freeze` from start to exit, beside a script that fits scikit-learn to timm's frozen ResNet-18.

    python benchmarks/freeze_time.py DATA TEST [PYTHON]

DATA and TEST have a folder for each class. PYTHON is the interpreter that runs `train`, such as one without torch.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 3
PEER = """
import sys
import timm, torch
from sklearn.linear_model import LogisticRegressionCV
from torchvision.datasets import ImageFolder

model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
config = timm.data.resolve_model_data_config(model) | {"input_size": (3, int(sys.argv[2]), int(sys.argv[2]))}
data = ImageFolder(sys.argv[1], timm.data.create_transform(**config))
with torch.no_grad():
    features = torch.cat([model(images) for images, _ in torch.utils.data.DataLoader(data, 32)])
LogisticRegressionCV(max_iter=1000).fit(features.numpy(), data.targets)
"""


def seconds(*command):
    started = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return time.perf_counter() - started


def main(data, test, python=sys.executable):
    times = {"train --freeze": [], "ResNet-18 at 128 px": [], "ResNet-18 at 224 px": []}
    ours = python, "-m", "shuffleformer"
    with tempfile.TemporaryDirectory() as scratch:
        for run in (Path(scratch, str(number)) for number in range(ROUNDS)):
            times["train --freeze"].append(seconds(*ours, "train", "--data", data, "--out", run, "--freeze"))
            for side in (128, 224):
                times[f"ResNet-18 at {side} px"].append(seconds(sys.executable, "-c", PEER, data, side))
        top1 = json.loads(subprocess.check_output([*ours, "eval", run, "--data", test, "--json"]))["top1"]
    for name, own in times.items():
        ratio = statistics.median(times["train --freeze"]) / statistics.median(own)
        print(f"{name}: {statistics.median(own):.1f} s; train --freeze takes {ratio:.2f} times as long")
    print(f"Its top-1 on {test} is {top1:.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
