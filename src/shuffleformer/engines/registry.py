"""The engines, and the one place where a command gets one."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from shuffleformer.engines.base import FLOATS, INTEGERS, Engine, Job, Runner
from shuffleformer.errors import UserError, check_choice, needs_extra
from shuffleformer.store.onnx_file import OnnxFile
from shuffleformer.store.saved import Saved
from shuffleformer.store.spec import ModelSpec

if TYPE_CHECKING:
    from torch import nn

# The first that can do a job gets it. Each is imported only when its turn comes.
ENGINES = {
    "onnx": "shuffleformer.engines.onnx:OnnxEngine",
    "native": "shuffleformer.engines.integers:NativeEngine",
    "torch": "shuffleformer.engines.pytorch:TorchEngine",
}


def choose_engine(job: Job) -> Engine:
    """An engine that is asked for by name fails rather than falls back."""
    check_choice("engine", job.engine, ["auto", *ENGINES])
    check_choice("precision", job.precision, ["auto", *FLOATS, *INTEGERS])
    refusals = []
    for name in _candidates(job):
        try:
            engine: Engine = resolve_name(ENGINES[name])()
            if (reason := engine.why_not(job)) is None:
                return engine
        except ModuleNotFoundError as error:
            reason = f"it {needs_extra(str(error.name))}".rstrip(".")
        refusals.append(f"The {name} engine cannot run this model: {reason}.")
    raise UserError("\n".join(refusals[-2:]))


def _candidates(job: Job) -> list[str]:
    if job.engine != "auto":
        return [job.engine]
    if isinstance(job.model, OnnxFile):
        return ["onnx"]
    return ["native"] if job.precision in INTEGERS else list(ENGINES)


def open_runner(job: Job) -> Runner:
    runner = choose_engine(job).prepare(job)
    if isinstance(job.model, Saved | OnnxFile):
        runner.calibration = job.model.calibration
    return runner


def runner_for(
    spec: ModelSpec, network: "nn.Module", *, engine: str = "auto", precision: str = "auto", device: str = "auto"
) -> Runner:
    """For a network in memory, in evaluation mode. Make a new runner after its weights change.

    The torch engine moves the network itself to the device.
    """
    from shuffleformer.store.trained import Trained

    return open_runner(Job(Trained(spec, network), engine, precision, device))
