import os

import pytest
from helpers import QUICK, write_scenes, write_splits
from kill_and_resume import kill_and_resume


@pytest.mark.parametrize(
    ("write", "settings"), [(write_splits, {"epochs": 8, "mixup": 0.4}), (write_scenes, {"epochs": 4})]
)
def test_a_run_killed_at_random_moments_ends_bit_identical(tmp_path, monkeypatch, request, write, settings):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath / "tests"), prepend=os.pathsep)
    settings = QUICK | {"batch_size": 3, "ema": 0.9} | settings
    result = kill_and_resume(3, tmp_path, write(tmp_path / "data"), settings, preload=["helpers"])
    assert result["kills"] > 0
    assert result["identical"]
