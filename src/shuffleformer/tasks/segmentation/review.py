"""The masks that a trained segmenter doubts."""

from pathlib import Path

import numpy as np

from shuffleformer.console import Meter
from shuffleformer.tasks.findings import Picture
from shuffleformer.tasks.review import Reviewer, Verdict, skip

SUSPECT_SHARE = 0.1  # from the worst down


class MaskReviewer(Reviewer):
    noun = "masks"
    page = Path(__file__).with_name("review.html")

    def verdicts(self) -> list[Verdict]:
        """The label is the class that loses most pixels, and the suggestion the one that takes most of them."""
        verdicts = [Verdict()] * len(self.examples)
        with Meter("segmenting", len(verdicts)) as meter:
            for found in self.inference.compare(self.examples, range(len(verdicts)), skip):
                classes = [self.classes[i] for i in np.flatnonzero(found.pixels[0])]
                label, suggested = (self.classes[i] for i in found.mistakes) if found.wrong else ("", "")
                verdicts[found.position] = Verdict(classes, label, suggested, found.wrong)
                meter.advance(1, 1)
        wrong = sorted((i for i, one in enumerate(verdicts) if one.score), key=lambda i: -(verdicts[i].score or 0))
        for i in wrong[: int(np.ceil(SUSPECT_SHARE * len(verdicts)))]:
            verdicts[i] = verdicts[i]._replace(is_suspect=True)
        return verdicts

    def pictures(self, positions: list[int]) -> dict[int, Picture]:
        """They are segmented again, which spares keeping every mask."""
        compared = self.inference.compare(self.examples, positions, skip)
        return {one.position: self.inference.picture(self.examples, one) for one in compared}
