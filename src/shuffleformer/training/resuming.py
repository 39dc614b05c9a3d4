"""Whether a run folder is new or may go on."""

from shuffleformer.config.settings import TrainConfig
from shuffleformer.errors import UserError
from shuffleformer.ranks import Ranks
from shuffleformer.training.progress import Progress
from shuffleformer.training.request import Request, check_shares
from shuffleformer.training.run_folder import RunFolder


def make_request(asked: TrainConfig, run: RunFolder, resume: bool, ranks: Ranks) -> Request:
    if not ranks.on_first(run.is_used):
        if "batch_size" in asked.given():
            check_shares(asked, ranks.size, must_be_even=True)
        return Request(asked)
    stored = ranks.on_first(run.read_config)
    if not resume:
        raise UserError(f"{run.path} already holds a run. Add --resume to continue it, or choose another --out.")
    return Request(asked, stored)


def check_same_inputs(
    progress: Progress, inputs: dict[str, str], classes: list[str], config: TrainConfig, ranks: Ranks
) -> None:
    """On every machine, and as when the run began."""
    if any(other != (inputs, classes) for other in ranks.gather((inputs, classes))):
        raise UserError("The machines do not have the same data and teacher. Give each the same files.")
    fix = f"Restore it, or start a new run from this one with --init {config.out}."
    if (progress.inputs["data"], progress.spec.classes) != (inputs["data"], classes):
        raise UserError(
            f"The data in {config.data or config.unlabelled} has changed since the run began: "
            f"files were added, removed, renamed or edited.\n{fix}"
        )
    if progress.inputs["teacher"] != inputs["teacher"]:
        raise UserError(f"--teacher {config.teacher} does not have the weights that the run began with.\n{fix}")
