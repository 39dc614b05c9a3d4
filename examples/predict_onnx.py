"""What `shuffleformer predict` does, from an exported file, with only ONNX Runtime, NumPy and Pillow.

    python examples/predict_onnx.py model.onnx photo.jpg [mask.png]

A classifier's five best classes are printed as JSON. A segmenter's mask is saved, as mask.png if no name is given.
It takes 8-bit images, and segments in one piece, as `predict` does up to a megapixel.
A segmenter on a backbone of one size, such as Swin, needs windows, which this leaves out.
"""

import json
import math
import os
import sys

import numpy as np
from PIL import Image, ImageOps

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime reports its use unless told not to
import onnxruntime


def read_photo(path):
    with Image.open(path) as image:
        upright = ImageOps.exif_transpose(image).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert("RGB")


def classifier_view(photo, view):
    """Resize, then cut out the middle, with timm's rounding."""
    _, height, width = view["input_size"]
    outer = [math.floor(side / view["crop_pct"]) for side in (width, height)]
    if view["crop_mode"] == "squash":
        size = outer
    elif view["crop_mode"] != "center":
        sys.exit(f"This example does not do the crop mode {view['crop_mode']}.")
    elif height == width:
        size = [int(outer[0] * side / min(photo.size)) for side in photo.size]
    else:
        size = [round(side / min(photo.width / outer[0], photo.height / outer[1])) for side in photo.size]
    left, top = round((size[0] - width) / 2), round((size[1] - height) / 2)
    return photo.resize(size, Image.Resampling[view["interpolation"].upper()]).crop(
        (left, top, left + width, top + height)
    )


def segmenter_view(photo, view, fit):
    """The scale of training, then up to multiples of 32."""
    scale = min(max(fit) / max(photo.size), min(fit) / min(photo.size)) if fit else 1
    size = [math.ceil(max(round(side * scale), 1) / 32) * 32 for side in photo.size]
    return photo.resize(view["input_size"][:0:-1] if view["crop_mode"] == "squash" else size, Image.Resampling.BILINEAR)


def resize_axis(logits, axis, length):
    """Linearly. Pillow would smooth the logits when it reduces them."""
    positions = ((np.arange(length) + 0.5) * logits.shape[axis] / length - 0.5).clip(0, logits.shape[axis] - 1)
    below, above = (logits.take(rounded(positions).astype(int), axis) for rounded in (np.floor, np.ceil))
    return below + (above - below) * (positions % 1).astype(np.float32).reshape(-1, *[1] * (2 - axis))


def main(model, path, mask_path="mask.png"):
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    metadata = session.get_modelmeta().custom_metadata_map
    config = json.loads(metadata["config.json"])
    view, ours, photo = config["pretrained_cfg"], config["shuffleformer"], read_photo(path)
    if ours["task"] == "detect":
        sys.exit("This example does not decode boxes. docs/detection.md has the lines that do.")
    segments = ours["task"] == "segment"
    image = segmenter_view(photo, view, ours["fit"]) if segments else classifier_view(photo, view)
    pixels = (np.asarray(image) / 255 - view["mean"]) / view["std"]
    logits = session.run(["logits"], {"images": pixels.transpose(2, 0, 1)[None].astype(np.float32)})[0][0]
    if segments:
        mask = resize_axis(resize_axis(logits, 1, photo.height), 2, photo.width).argmax(0)
        Image.fromarray(mask.astype(np.uint8 if len(logits) <= 256 else np.uint16)).save(mask_path)
    else:
        logits = logits / json.loads(metadata.get("calibration", "{}")).get("temperature", 1)
        scores = np.exp(logits - logits.max()) / np.exp(logits - logits.max()).sum()
        print(
            json.dumps(
                [{"label": config["label_names"][i], "score": float(scores[i])} for i in np.argsort(-scores)[:5]]
            )
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
