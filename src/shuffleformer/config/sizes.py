"""The paper's seven sizes, apart from the models so that reading them needs no torch."""

from typing import Any

SIZES: dict[str, dict[str, Any]] = {
    "shuffleformer_minute": {"depths": (2, 2, 6, 2), "dims": (64, 128, 320, 512), "drop_path_rate": 0.1},
    "shuffleformer_tiny_light": {"depths": (2, 2, 6, 2), "dims": (96, 192, 384, 768), "drop_path_rate": 0.1},
    "shuffleformer_tiny": {"depths": (3, 4, 8, 3), "dims": (96, 192, 384, 768), "drop_path_rate": 0.1},
    "shuffleformer_small_light": {"depths": (2, 2, 18, 2), "dims": (96, 192, 384, 768), "drop_path_rate": 0.3},
    "shuffleformer_small": {"depths": (4, 8, 20, 4), "dims": (96, 192, 384, 768), "drop_path_rate": 0.3},
    "shuffleformer_base_light": {"depths": (2, 2, 18, 2), "dims": (128, 256, 512, 1024), "drop_path_rate": 0.4},
    "shuffleformer_base": {"depths": (4, 8, 20, 4), "dims": (128, 256, 512, 1024), "drop_path_rate": 0.4},
}

# timm's description of each.
PRETRAINED_CFG: dict[str, Any] = {
    "num_classes": 1000,
    "input_size": (3, 224, 224),
    "fixed_input_size": False,
    "pool_size": (7, 7),
    "crop_pct": 0.875,
    "interpolation": "bicubic",
    "first_conv": "stages.0.embed",
    "classifier": "head.fc",
    "license": "apache-2.0",
}
STANDARD_ARGUMENTS = {
    "mixer": "shuffle",
    "kernel_size": 5,
    "alpha": 2,
    "norm": "layer",
    "residual": "pre",
    "ls_init_value": None,
}
