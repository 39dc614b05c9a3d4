"""Which images a model and the models before it have trained on, and what that means for a score."""

import base64
from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from shuffleformer.console import say
from shuffleformer.datasets.dataset import Split
from shuffleformer.datasets.holdout.identity import MARK, among, digests_of, marks_of
from shuffleformer.datasets.holdout.rules import marked
from shuffleformer.datasets.images import Images
from shuffleformer.errors import reading_stored, some_of
from shuffleformer.store.photo_record import PhotoRecord

if TYPE_CHECKING:
    from shuffleformer.store.spec import ModelSpec

MAX_IDENTIFIED = 50_000
TOO_HIGH = "so the score may be too high"


def pack(marks: np.ndarray) -> str:
    """In the order of their digests, which says nothing of names or classes."""
    return base64.b64encode(marks[np.unique(marks["digest"], return_index=True)[1]].tobytes()).decode()


def unpack(text: str) -> np.ndarray:
    with reading_stored("The model's record of its photos", "Copy or download the model again."):
        return np.frombuffer(base64.b64decode(text), MARK)


class Lineage:
    """Of a trained model, or of none. `classes` are those of the data that it is about to meet."""

    def __init__(self, model: "ModelSpec | None", classes: Collection[str] = ()) -> None:
        record = model.photos if model else PhotoRecord()
        self.held_out = model.held_out if model else {}
        self.trained, self.validated = (unpack(getattr(record, part, "")) for part in ("trained", "validated"))
        # A model without a record is taken for a stranger to the data, unless something ties the two.
        is_tied = bool(self.held_out or (model and (model.has_marks_elsewhere or set(model.classes) & set(classes))))
        self.is_complete = record.complete if record else not is_tied

    def has_trained_on(self, images: Images) -> np.ndarray:
        """Of very many images, only the first are looked at."""
        answer = np.zeros(len(images), bool)
        if len(self.trained):
            digests = digests_of(images.take(range(min(len(images), MAX_IDENTIFIED))))
            answer[: len(digests)] = np.isin(digests, self.trained["digest"])
            unknown = np.flatnonzero(~answer[: len(digests)] & ~np.isin(digests, self.validated["digest"]))
            answer[unknown] = among(marks_of(images.take(unknown.tolist())), self.trained)
        return answer

    def held_out_of(self, images: Images, marks: np.ndarray | None = None) -> set[int]:
        """The images that the model was validated on, under whatever name and in whatever form."""
        found = marked(images, self.held_out) if self.held_out else set()
        is_lost = len(found) < len(self.held_out) and len(images) <= MAX_IDENTIFIED
        if len(self.validated) and (marks is not None or is_lost):
            marks = marks_of(images) if marks is None else marks
            found.update(np.flatnonzero(among(marks, self.validated) & ~among(marks, self.trained)).tolist())
        return found


def caveat(images: Images, affected: np.ndarray, what: str, kind: str = "validation images") -> list[str]:
    """Said with file names, and returned without them, since it travels with the model."""
    if not affected.any():
        return []
    sentence = f"{affected.sum()} of the {len(images)} {kind} are {what}, {TOO_HIGH}"
    say(f"Warning: {sentence}: {some_of([images.name(i) for i in np.flatnonzero(affected).tolist()], 3)}")
    return [f"{sentence}."]


def unknown_caveat(whose: str) -> list[str]:
    sentence = f"The {whose} does not record all the photos that it trained on. The score may include training photos."
    say(f"Warning: {sentence}")
    return [sentence]


def held_out_part(whole: Split, model: "ModelSpec") -> set[int]:
    """What the model held out of this data, or nothing if this is some other data."""
    found = Lineage(model).held_out_of(whole.images) if model.held_out else set()
    return found if 2 * len(found) > len(model.held_out) else set()


def with_caveats(scored: Split, model: "ModelSpec") -> Split:
    learned = Lineage(model).has_trained_on(scored.images)
    found = caveat(scored.images, learned, "photos that the model trained on, or look just like them", "images")
    return replace(scored, caveats=(*found, *scored.caveats))
