"""Writes stored/pretraining.* with the code of 07b46e9, whose donor was a Swin. Like make.py, it is never run again.

PYTHONPATH=../release/src:../release/tests python tests/released/make_pretraining.py
"""

import tempfile
from contextlib import chdir
from pathlib import Path

from make import note, pack
from observing import history, interrupted
from swins import SHORT, write_photos, write_swin

import shuffleformer

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        photos, donor = write_photos(Path("pretraining/photos"), 20), write_swin(Path("pretraining/swin"))
        shuffleformer.pretrain(photos, "fit", donor=donor, **SHORT)
        with interrupted(1):  # before its first evaluation, so that it holds no models
            shuffleformer.pretrain(photos, "pretraining/run", donor=donor, init="fit", **SHORT | {"frozen_stages": 3})
        pack("pretraining", "pretraining")
        shuffleformer.pretrain(photos, "pretraining/run", donor=donor, resume=True)
        note("pretraining", history("pretraining/run"))
