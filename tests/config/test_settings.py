from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from shuffleformer import UserError
from shuffleformer.config.files import to_yaml
from shuffleformer.config.settings import TrainConfig
from shuffleformer.store.settings_file import read_config
from shuffleformer.tasks.detection.sizes import ObjectSizes
from shuffleformer.tasks.recipes import RecipeInput
from shuffleformer.tasks.registry import TASKS
from shuffleformer.training.plan import apply_recipe
from shuffleformer.training.request import Request
from shuffleformer.training.step.optimizers import learning_rate

IMAGENET = RecipeInput(images=1_281_167, short_side=375, on_cpu=False)


def test_the_imagenet_recipe_is_the_papers():
    config = apply_recipe(TrainConfig.of({"recipe": "imagenet"}), IMAGENET)
    paper = {"epochs": 300, "batch_size": 256, "image_size": (224, 224), "optimizer": "adamw", "betas": (0.9, 0.999)}
    paper |= {
        "weight_decay": 0.05,
        "mixup": 0.8,
        "cutmix": 1.0,
        "smoothing": 0.1,
        "erase": 0.25,
        "eval_crop": 224 / 256,
    }
    paper |= {"jitter": 0, "ema": None, "drop_path": None, "weight_init": "standard"}
    assert config.model_dump(include=set(paper)) == paper
    rates = [learning_rate(config, round(epoch * 5005), 300 * 5005, 5005) for epoch in (0, 2, 5, 152.5, 300)]
    assert rates == pytest.approx([1e-6, 1.506e-4, 3.75e-4, 1.925e-4, 1e-5], rel=1e-4)


def test_the_default_recipe_sizes_itself():
    few, many = (apply_recipe(TrainConfig.of({}), RecipeInput(n, side, False)) for n, side in ((5, 28), (50_000, 3000)))
    assert (few.image_size, few.batch_size, many.image_size) == ((32, 32), 5, (224, 224))
    assert few.epochs > many.epochs


def test_a_length_in_either_unit_overrides_one_in_the_other():
    config = TrainConfig.of({"steps": 7}).with_defaults(epochs=3, lr=0.5)
    assert (config.epochs, config.steps, config.lr) == (None, 7, 0.5)
    with pytest.raises(UserError, match="not both"):
        TrainConfig.of({"epochs": 1, "steps": 1})


@pytest.mark.parametrize(
    "content",
    [
        b"lr: 0.001\nimage_size: [64, 96]\nflip: false\n",
        b"# mine\r\nlr: 1e-3\r\nimage-size: 64x96\r\nflip: no\r\n",
        "\ufefflr: '0.001'\n--image-size: 64 X 96\nflip: False\nema:\n".encode(),
        "lr: 1E-3\nimage_size: 64×96\nflip: off\n".encode("utf-16"),
    ],
)
def test_a_config_file_as_people_type_it(tmp_path, content):
    (tmp_path / "c.yaml").write_bytes(content)
    assert read_config(tmp_path / "c.yaml").given() == {"lr": 0.001, "image_size": (64, 96), "flip": False}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch: 3", "no setting 'epoch'. Did you mean 'epochs'"),
        ("lr: 0,001", "--lr cannot be '0,001'"),
        ("lr: .nan", "finite"),
        ("lr: 1\nlr: 2", "twice"),
        ("lr=1", "setting: value"),
        ("lr: [1", "not valid YAML"),
        ("lr: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("format_version: 99", "Upgrade"),
        # Whether the parser gets to the bottom depends on the recursion limit, which some libraries raise.
        pytest.param("lr: " + "[" * 600 + "]" * 600, "(not valid YAML|--lr cannot be).{0,200}$", id="nested"),
    ],
)
def test_a_wrong_config_file_is_explained(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(UserError, match=f"c.yaml.*{message}"):
        read_config(tmp_path / "c.yaml")


def test_a_resolved_config_survives_yaml(tmp_path):
    config = apply_recipe(TrainConfig.of({"recipe": "imagenet", "data": tmp_path / "données"}), IMAGENET)
    (tmp_path / "c.yaml").write_text(to_yaml(config), encoding="utf-8")
    assert read_config(tmp_path / "c.yaml").model_dump() == config.model_dump()


@pytest.mark.parametrize("word", ["null", "~", "none", "off", "False"])
def test_a_file_switches_a_recipes_value_off(tmp_path, word):
    (tmp_path / "c.yaml").write_text(f"task: segment\nfit: {word}\neval_every: {word}\njitter: {word}\nclass_weights:")
    facts = RecipeInput(300, 3648, True, val_images=100)
    on, off = (apply_recipe(c, facts) for c in (TrainConfig.of({"task": "segment"}), read_config(tmp_path / "c.yaml")))
    assert all([on.fit, on.eval_every, on.jitter])
    assert (off.fit, off.eval_every, off.jitter, off.class_weights) == (None, None, 0, "sqrt")


@pytest.mark.parametrize(
    ("task", "recipe"), [(name, recipe) for name, task in TASKS.items() for recipe in task.recipes]
)
def test_no_recipe_changes_a_setting_whose_help_shows_one_default(task, recipe):
    fields = TrainConfig.whole().model_fields
    boxes = ObjectSizes(np.array([[30.0, 40]]), np.array([[640.0, 480]]), np.array([0]))
    for images, on_cpu, distil, same_task in product((20, 1000, 10**6), *[(True, False)] * 3):
        facts = RecipeInput(images, 3000, on_cpu, trained_size=(64, 64), same_task=same_task, inherited_lr=distil and 1)
        facts = replace(facts, measured=boxes) if task == "detect" else facts
        config = apply_recipe(
            Request(TrainConfig.of({"task": task, "recipe": recipe, "distil": distil})).settings, facts
        )
        assert [name for name in config.changed(fields) if not fields[name].json_schema_extra] == []
