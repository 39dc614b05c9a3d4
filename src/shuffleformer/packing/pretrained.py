"""The packaged weights: a packed difference from a donor on the Hub, and the cached sum of the two."""

import atexit
import contextlib
import hashlib
import json
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import safetensors.numpy
from filelock import FileLock

from shuffleformer.atomic import write_file, writing
from shuffleformer.config.weights import PinnedDonor
from shuffleformer.downloads import why_not_downloaded
from shuffleformer.errors import UserError
from shuffleformer.machine import cache_folder
from shuffleformer.packing.deepening import deepen
from shuffleformer.packing.packed import unpack

FOLDER = Path(__file__).parents[1] / "models" / "weights"
DONOR_FILE = "model.safetensors"


class DonorUnavailable(UserError):
    """The Hub did not give the file that the packed weights are a difference from."""


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def imagenet_classes() -> list[str]:
    """The 1,000 WordNet ids, in their usual order."""
    return Path(__file__).with_name("imagenet_classes.txt").read_text().split()


def weights_file(packed: Path, donor: PinnedDonor, depths: Sequence[int], hub_cache: str | Path | None = None) -> Path:
    """Unpacked. Only the first call on a machine needs the Hub. A cached file's name ends in its own digest."""
    folder = cache_folder() / "weights"
    stem = f"{packed.stem}-{'.'.join(map(str, depths))}-{file_digest(packed)[:16]}"
    for cached in folder.glob(f"{stem}-*.safetensors"):
        with contextlib.suppress(OSError):
            if cached.stem == f"{stem}-{file_digest(cached)[:16]}":
                return cached
    with safetensors.safe_open(packed, "numpy") as file:
        sources = json.loads(file.metadata()["sources"])
    with safetensors.safe_open(donor_file(donor, hub_cache), "numpy") as file:
        tensors = {name: file.get_tensor(name) for name in sources.values()}
    content = safetensors.numpy.save(deepen(unpack(safetensors.numpy.load_file(packed), sources, tensors), depths))
    name = f"{stem}-{hashlib.sha256(content).hexdigest()[:16]}.safetensors"
    try:
        with _cache_lock():
            write_file(folder / name, content)
    except OSError:  # a home that cannot be written costs only time
        atexit.register(shutil.rmtree, folder := Path(tempfile.mkdtemp()), ignore_errors=True)
        write_file(folder / name, content)
    return folder / name


def donor_file(donor: PinnedDonor, hub_cache: str | Path | None = None) -> Path:
    """Checked. It is kept beside the weights, so that one folder is all that a machine without a network needs."""
    kept = cache_folder() / "weights" / f"donor-{donor.sha256[:16]}.safetensors"
    with contextlib.suppress(OSError):
        if file_digest(kept) == donor.sha256:
            return kept
    path = _download(donor, hub_cache)
    with contextlib.suppress(OSError), _cache_lock(), path.open("rb") as source, writing(kept) as target:
        shutil.copyfileobj(source, target)
    return path


def _cache_lock() -> FileLock:
    return FileLock(cache_folder() / "weights" / ".lock")


def _download(donor: PinnedDonor, cache: str | Path | None) -> Path:
    import huggingface_hub  # slow

    try:
        path = Path(
            huggingface_hub.hf_hub_download(donor.repository, DONOR_FILE, revision=donor.revision, cache_dir=cache)
        )
    except Exception as error:  # the Hub's client passes on those of its HTTP library, which varies by release
        cause = why_not_downloaded(error, f"copy {cache_folder() / 'weights'} from a machine that has loaded them")
        raise DonorUnavailable(
            f"The pretrained weights build on {donor.repository}, which cannot be downloaded from the Hugging Face "
            f"Hub: {cause}"
        ) from None
    if file_digest(path) != donor.sha256:
        raise DonorUnavailable(
            f"{path} is not the file of {donor.repository} that the pretrained weights build on: its SHA-256 differs.\n"
            f"Delete {path.resolve()}, and it is downloaded again."
        )
    return path
