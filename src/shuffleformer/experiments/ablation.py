"""The ablate command: every variant and seed is an ordinary run, so stopping and going on come for free."""

import json
import shutil
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from shuffleformer.atomic import write_file
from shuffleformer.config.files import to_yaml
from shuffleformer.config.settings import MODEL_ARGUMENTS, TrainConfig, flag
from shuffleformer.console import say
from shuffleformer.datasets.dataset import Dataset
from shuffleformer.errors import UserError, check_format_version, reading_stored
from shuffleformer.experiments.contenders import prepare
from shuffleformer.experiments.timing import describe_machine, median_seconds
from shuffleformer.experiments.variants import Variant, choose_variants
from shuffleformer.hardware import Hardware
from shuffleformer.inference.cost import count_macs, count_parameters
from shuffleformer.models.factory import check_model_name
from shuffleformer.models.variants import SIZES
from shuffleformer.outputs import Outputs
from shuffleformer.report.ablation import FILES, write_ablation
from shuffleformer.store.migrations import adopt_outputs
from shuffleformer.store.reference import ModelRef
from shuffleformer.store.saved import find_saved
from shuffleformer.store.settings_file import read_config
from shuffleformer.tasks.registry import TASKS
from shuffleformer.teachers.factory import open_teacher
from shuffleformer.training.data import open_dataset
from shuffleformer.training.loop import Diverged
from shuffleformer.training.plan import make_plan, specify
from shuffleformer.training.request import Request, gather_settings
from shuffleformer.training.run_folder import RunFolder
from shuffleformer.training.train import train

FORMAT_VERSION = 1
SECONDS_EACH = 1


def ablate(
    data: str | Path | None = None,
    out: str | Path | None = None,
    *,
    seeds: int = 3,
    tables: Sequence[str] = ("mixers", "kernels", "norms", "residuals"),
    peers: Sequence[str] = (),
    config: str | Path | None = None,
    **settings: Any,
) -> list[dict[str, Any]]:
    """Repeat the paper's ablation study: train each model variant from scratch, with the same recipe and seeds.

    After an interruption, call it again with the same `out` to continue.

    Args:
        data: The folder of images and labels.
        out: A folder for the runs, and for ablation.md, ablation.png and ablation.json.
        seeds: The number of runs per variant.
        tables: What to vary: any of `"mixers"`, `"kernels"`, `"norms"` and `"residuals"`, or `"none"`.
        peers: timm models to train with the same recipe, for comparison.
        config: A YAML file of `train`'s settings.
        **settings: Settings of `train`, except `init` and those that the variants change. `model` is a ShuffleFormer
            size without a tag; the default is shuffleformer_minute.

    Returns:
        A dict per variant. `scores` has each seed's final validation score in percent, or None if it diverged. The
        other keys are `variant`, `metric`, `mean`, `std`, `diverged`, `params`, `macs`, `images_per_second`, and the
        paper's own result as `paper_top1` and `paper_note`.
    """
    asked = gather_settings(settings | {"data": data, "out": out}, config)
    variants = choose_variants(*([names] if isinstance(names, str) else names for names in (tables, peers)))
    folder = _check_request(asked, seeds, variants)
    shared, training_data = _shared_recipe(asked, folder)
    score = TASKS[shared.task].inference.score
    scores: dict[str, list[float | None]] = {variant.name: [] for variant in variants}
    for seed in range(shared.seed, shared.seed + seeds):
        for variant in variants:
            own = shared.given() | variant.settings | {"seed": seed, "out": folder / variant.name / f"seed-{seed}"}
            scores[variant.name].append(_final_score(TrainConfig.of(own), variant.name, score))

    hardware = Hardware.choose(shared.device, shared.precision)
    rows = [
        {"variant": variant.name, "metric": score}
        | _summary(scores[variant.name])
        | cost
        | {"paper_top1": variant.paper_top1(shared.model), "paper_note": variant.paper_note}
        for variant, cost in zip(variants, _costs(variants, shared, training_data, hardware), strict=True)
    ]
    write_ablation(folder, rows, shared, len(training_data), describe_machine(hardware))
    say(f"Wrote ablation.md, ablation.png and ablation.json in {folder}")
    return rows


def _check_request(asked: TrainConfig, seeds: int, variants: list[Variant]) -> Path:
    if asked.out is None or asked.data is None:
        raise UserError("Give --data, the folder of images, and --out, the folder for the runs and their table.")
    if seeds < 1:
        raise UserError(f"--seeds must be 1 or more, not {seeds}.")
    if asked.model not in SIZES or asked.init:
        raise UserError(
            "ablate trains a ShuffleFormer from scratch. Name other models with --peers, and leave --init out."
        )
    if fixed := [name for name in MODEL_ARGUMENTS if getattr(asked, name) is not None]:
        raise UserError(
            f"ablate sets the model's arguments itself. Leave {flag(fixed[0])} out, and choose with --tables."
        )
    for peer in (variant.settings["model"] for variant in variants if "model" in variant.settings):
        check_model_name(peer)
        if (reference := ModelRef.parse(peer)).names_weights:
            raise UserError(f"Peers train from scratch too. Give {reference.architecture} in place of {peer}.")
    if RunFolder(asked.out).is_used():
        raise UserError(f"{asked.out} holds a training run. Choose another --out.")
    return asked.out.expanduser()


def _shared_recipe(asked: TrainConfig, folder: Path) -> tuple[TrainConfig, Dataset]:
    """Resolved once and stored, so that all variants share it, on whatever machine they run."""
    file, digest_file = folder / "recipe.yaml", folder / "inputs.sha256"
    # Until a run has saved something, the recipe may hold a mistake that only training finds.
    has_begun = any(folder.glob("*/seed-*/outcome.json")) or any(folder.glob("*/seed-*/state.safetensors"))
    from_scratch = asked.with_defaults(model=asked.model, calibrate=False)  # naming the model rules out pretrained ones
    request = Request(asked, read_config(file, to_resume=True)) if has_begun else Request(from_scratch)
    if has_begun:
        adopt_outputs(file, *FILES)
    outputs = Outputs(folder, *FILES, *(() if has_begun else (file.name, digest_file.name)))
    config = request.settings
    first = next(folder.glob(f"*/seed-{config.seed}/best"), None) if has_begun else None  # it has the digest's split
    data = open_dataset(config, resumed=find_saved(ModelRef.parse(first)).spec if first else None)
    if not data.classes:
        raise UserError("ablate needs labelled images.")
    stored = digest_file.read_text(errors="replace") if has_begun else ""
    digest = data.fingerprint() + (open_teacher(config.teacher).digest() if config.teacher else "")
    if request.stored:
        request.check_same_settings(len(data), "choose another --out")
        if stored != digest:
            raise UserError(f"The data or the teacher has changed since {folder} began. Choose another --out.")
        return config, data
    config = make_plan(request, data, Hardware.choose(config.device, config.precision).device.type == "cpu").config
    outputs.write(digest_file.name, digest.encode())
    outputs.write(file.name, to_yaml(config).encode())
    return config, data


def _final_score(config: TrainConfig, name: str, score: str) -> float | None:
    """Of the last evaluation, since picking the best would flatter the noisiest variant. None if it diverged."""
    assert config.out is not None
    outcome_file, run = config.out / "outcome.json", RunFolder(config.out)
    if not outcome_file.exists():
        say(f"\n{name}, seed {config.seed}")
        try:
            train(resume=True, **config.given())
            result = run.read_metrics()[-1][score]
        except Diverged:
            say(f"{name} diverged with seed {config.seed}.")
            result = None
        write_file(outcome_file, json.dumps({"format_version": FORMAT_VERSION, "score": result}).encode())
        run.discard_state()
        if (config.out / "best").is_dir():  # one model is enough, and the run opens as its best
            shutil.rmtree(config.out / "last")
    with reading_stored(outcome_file, f"Remove {config.out} to train that run again."):
        outcome = json.loads(outcome_file.read_bytes())
        check_format_version(outcome_file, outcome["format_version"], FORMAT_VERSION)
        return None if outcome["score"] is None else float(outcome["score"])


def _summary(scores: list[float | None]) -> dict[str, Any]:
    finished = [score for score in scores if score is not None]
    return {
        "mean": statistics.mean(finished) if finished else None,
        "std": statistics.stdev(finished) if len(finished) > 1 else None,
        "scores": scores,
        "diverged": len(scores) - len(finished),
    }


def _costs(variants: list[Variant], shared: TrainConfig, data: Dataset, hardware: Hardware) -> list[dict[str, Any]]:
    """Speed is of inference in plain PyTorch, which is the one form that every variant has."""
    costs, calls = [], []
    for variant in variants:
        spec = specify(TrainConfig.of(shared.given() | variant.settings), data, None)
        network = spec.build()
        costs.append({"params": count_parameters(network), "macs": count_macs(network, shared.image_size)})
        calls.append(
            prepare(spec.build(), "eager", hardware, (shared.batch_size, 3, *shared.image_size), False, {}).call
        )
    seconds = median_seconds(calls, hardware.device, SECONDS_EACH)
    return [cost | {"images_per_second": shared.batch_size / time} for cost, time in zip(costs, seconds, strict=True)]
