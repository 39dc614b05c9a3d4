"""A model folder's README.md, in the form that the Hugging Face Hub shows as a model card."""

import json
import textwrap
from collections.abc import Mapping
from typing import Any

import yaml

from shuffleformer.store.spec import NETWORKS, ModelSpec, Score, registered_tasks

CLASSES_SHOWN = 200


def all_scores() -> dict[str, Score]:
    """Of every task, and of a backbone."""
    scores = {key: score for task in registered_tasks().values() for key, score in task.model.scores.items()}
    return scores | {"similarity": Score("similarity to the teacher")}


def headline_titles(metrics: Mapping[str, Any]) -> dict[str, str]:
    classes = len(metrics.get("per_class", ()))
    return {
        key: score.title for key, score in all_scores().items() if key in metrics and classes >= score.least_classes
    }


def scores_in_words(metrics: Mapping[str, Any]) -> str:
    scores = ", ".join(f"{title} {metrics[key]:.2f}%" for key, title in headline_titles(metrics).items())
    groups = f" in {metrics['groups']} groups" if "groups" in metrics else ""
    return f"{scores} on {metrics['samples']} images{groups}"


def baseline_in_words(metrics: Mapping[str, Any]) -> list[str]:
    """A sentence, where the task has such a baseline."""
    scores = [f"{all_scores()[key].title} {value:.2f}%" for key, value in metrics.get("largest_class", {}).items()]
    return [f"Always predicting the largest class would give {', '.join(scores)}."] if scores else []


def model_card(spec: ModelSpec, metrics: Mapping[str, Any]) -> str:
    is_wrapped, kind = bool(spec.kind.network), spec.kind.purpose if spec.classes else "image-feature-extraction"
    header = {"library_name": "shuffleformer" if is_wrapped else "timm", "pipeline_tag": kind}
    _, height, width = spec.preprocessing.input_size
    usage = ["import shuffleformer"]
    if spec.classes:
        usage.append('print(shuffleformer.load("hf-hub:OWNER/NAME")("photo.jpg"))')
    if not is_wrapped:
        usage += ["", "import timm", 'model = timm.create_model("hf-hub:OWNER/NAME", pretrained=True)']
    parts = [
        f"---\n{yaml.safe_dump(header | {'tags': ['shuffleformer']})}---",
        f"# {f'{NETWORKS[spec.network_name].title} on ' if spec.network_name else ''}{spec.architecture}",
        f"Trained with the `shuffleformer` package for {kind.replace('-', ' ')}, at {height}×{width} pixels. "
        "`config.json` has the model's arguments and its preprocessing.",
        "```python\n" + "\n".join(usage) + "\n```",
    ]
    parts += filter(None, [spec.kind.note])
    if metrics:
        parts.append(f"## Validation\n\nAfter step {metrics['step']}: {scores_in_words(metrics)}.")
        parts += [*baseline_in_words(metrics), *metrics.get("caveats", [])]
    if spec.classes:
        # Quoted and indented, so that no name is read as markup.
        names = [json.dumps(name, ensure_ascii=not name.isprintable()) for name in spec.classes[:CLASSES_SHOWN]]
        more = f", of which the first {CLASSES_SHOWN} are" if len(spec.classes) > CLASSES_SHOWN else ""
        parts.append(
            f"## Classes\n\nThere are {len(spec.classes)}{more}:\n\n" + textwrap.indent("\n".join(names), "    ")
        )
    return "\n\n".join(parts) + "\n"
