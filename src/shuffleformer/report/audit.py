"""An audit's result as JSON, a CSV file and a page."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from shuffleformer.datasets.wordnet import describe
from shuffleformer.images.listing import natural_order
from shuffleformer.report.templates import render, template_in, without_folders
from shuffleformer.spreadsheets import to_csv
from shuffleformer.tasks.findings import Picture
from shuffleformer.tasks.review import Reviewer

CSV, PAGE = "audit.csv", "audit.html"
SHOWN = {"suspects": 120, "reviewed": 24, "groups": 60, "copies": 6, "outliers": 36, "unreadable": 200}


@dataclass(frozen=True)
class AuditRow:
    position: int
    path: str
    name: str  # within the data
    split: str
    classes: Sequence[str] = ()
    label: str = ""
    suggested: str = ""
    score: float | None = None
    is_suspect: bool = False
    first_copy: int = -1  # the same for all copies of an image
    digest: int = 0
    isolation: float | None = None
    is_outlier: bool = False
    unreadable: str = ""


@dataclass(frozen=True)
class Group:
    images: list[AuditRow]
    has_labels: bool

    @property
    def is_exact(self) -> bool:
        return len({image.digest for image in self.images}) == 1

    @property
    def crosses_splits(self) -> bool:
        return len({image.split for image in self.images}) > 1

    @property
    def crosses_classes(self) -> bool:
        return self.has_labels and len({image.label for image in self.images}) > 1


class AuditReport:
    def __init__(
        self, images: list[AuditRow], reviewer: type[Reviewer] | None, study: list[str], skipped: list[str]
    ) -> None:
        """`images` are in the data's order."""
        self.reviewer, self.study, self.skipped = reviewer, study, skipped
        self.images = sorted(images, key=lambda image: (not image.is_suspect, -(image.score or 0)))
        self.suspects = [image for image in self.images if image.is_suspect]
        self.outliers = sorted((image for image in images if image.is_outlier), key=lambda p: -(p.isolation or 0))
        self.unreadable = [image for image in images if image.unreadable]
        self.splits = list(dict.fromkeys(image.split for image in images))
        copies = defaultdict(list)
        for image in (image for image in images if not image.unreadable):
            copies[image.first_copy].append(image)
        groups = (Group(members, not reviewer) for members in copies.values() if len(members) > 1)
        self.groups = sorted(groups, key=lambda group: (not group.crosses_classes, not group.crosses_splits))

    @cached_property
    def counts(self) -> dict[str, Counter[str]]:
        """The readable images of each class, by split."""
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for image in self.images:
            for name in image.classes:
                counts[name][image.split] += 1
        return {name: counts[name] for name in sorted(counts, key=natural_order)}

    def summary(self) -> dict[str, Any]:
        def paths(is_wanted: Callable[[Group], bool]) -> list[list[str]]:
            return [[image.path for image in group.images] for group in self.groups if is_wanted(group)]

        return {
            "images": len(self.images),
            "suspects": [
                {"path": image.path, "label": image.label, "suggested": image.suggested, "score": image.score}
                for image in self.suspects
            ],
            "duplicates": paths(lambda _: True),
            "across_splits": paths(lambda group: group.crosses_splits),
            "across_classes": paths(lambda group: group.crosses_classes),
            "outliers": [{"path": image.path, "score": image.isolation} for image in self.outliers],
            "unreadable": [{"path": image.path, "reason": image.unreadable} for image in self.unreadable],
            "classes": {name: counts.total() for name, counts in self.counts.items()},
            "skipped": self.skipped,
        }

    def table(self) -> bytes:
        return to_csv(self._rows())

    def _rows(self) -> Iterator[Sequence[object]]:
        numbers = {image.position: number for number, group in enumerate(self.groups, 1) for image in group.images}
        yield "path", "split", "label", "suggested", "score", "suspect", "copy_group", "outlier", "unreadable"
        for image in self.images:
            # An empty cell would leave the image out of training, and one with none of the labels is an example.
            has_none = self.counts and not (image.label or image.unreadable or self.reviewer)
            verdict = "[]" if has_none else image.label, image.suggested, image.score, image.is_suspect
            yield image.path, image.split, *verdict, numbers.get(image.position), image.is_outlier, image.unreadable

    def page(self, title: str, model: str, thumbnail: Callable[[AuditRow], str], pictures: list[Picture]) -> bytes:
        """`thumbnail` gives a JPEG in base64."""
        words = {name: description.split(",")[0] for name, description in describe(list(self.counts)).items()}
        return render(
            "audit.html",
            title=title,
            model=without_folders(model),
            audit=self,
            thumbnail=thumbnail,
            pictures=pictures,
            review=self.reviewer and template_in(self.reviewer.page),
            shown=SHOWN,
            in_words=lambda name: words.get(name, name),
            suspects_by_class=Counter(image.label for image in self.suspects),
            largest=max((counts.total() for counts in self.counts.values()), default=0),
            is_judged=any(image.score is not None for image in self.images),
        )
