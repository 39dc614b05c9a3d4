"""Machines that are not at hand, from mocks."""

import os
import platform
import shutil
from pathlib import Path
from unittest import mock

import pytest
import torch

from shuffleformer import UserError
from shuffleformer.hardware import Hardware
from shuffleformer.ranks import Ranks

WHEEL = ["sm_75", "sm_80", "sm_90", "sm_100", "compute_100"]


@pytest.fixture
def cards(monkeypatch):
    def install(*capabilities):
        answers = {"is_available": True, "device_count": len(capabilities), "get_arch_list": WHEEL}
        for name, answer in (answers | {"get_device_name": "card"}).items():
            monkeypatch.setattr(torch.cuda, name, mock.Mock(return_value=answer))
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda gpu: capabilities[torch.device(gpu).index])
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)

    return install


@pytest.fixture
def files(monkeypatch):
    """What the system's files say."""
    texts = {}
    monkeypatch.setattr(Path, "read_text", lambda path, **_: texts.get(path.as_posix(), ""))
    monkeypatch.setattr(platform, "processor", str)
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    return texts


@pytest.fixture
def bf16(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: True, raising=False)


@pytest.mark.parametrize(
    ("vendor", "amx", "faster"),
    [("GenuineIntel", False, "fp32"), ("GenuineIntel", True, "bf16"), ("AuthenticAMD", False, "bf16")],
)
def test_auto_takes_the_faster_precision(files, bf16, monkeypatch, vendor, amx, faster):
    files["/proc/cpuinfo"] = f"vendor_id\t: {vendor}"
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: amx)
    assert Hardware.choose("cpu").precision == faster


@pytest.mark.parametrize(("began", "now"), [("bf16", "bf16"), ("fp32", "fp32"), ("fp16", "fp32")])
def test_a_resumed_run_keeps_its_precision_where_the_device_has_it(bf16, began, now):
    assert Hardware(torch.device("cpu"), "fp32").resuming(began).precision == now


def test_a_card_older_than_the_wheel_is_named_and_left(cards, capsys):
    cards((7, 0))
    assert Hardware.choose().device.type == "cpu"
    assert "no kernels for the card (sm_70)" in capsys.readouterr().err
    with pytest.raises(UserError, match="sm_70"):
        Hardware.choose("cuda")


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (12, 0)])
def test_a_card_that_the_wheel_serves_is_taken(cards, capability):
    cards((6, 1), capability)
    assert str(Hardware.choose().device) == "cuda:1"


@pytest.mark.parametrize(("visible", "card"), [(4, 2), (1, 0)])
def test_the_local_rank_picks_the_card_without_a_local_world_size(cards, visible, card):
    cards(*[(8, 0)] * visible)
    with mock.patch.dict(os.environ, RANK="2", WORLD_SIZE="4", LOCAL_RANK="2", MASTER_ADDR="localhost"):
        assert Hardware.choose(ranks=Ranks.launched()).device.index == card


def test_workers_and_threads_fit_a_containers_quota(files, monkeypatch):
    files |= {"/proc/self/cgroup": "0::/", "/sys/fs/cgroup/cpu.max": "250000 100000"}
    assert Hardware(torch.device("cuda"), "bf16").default_workers(0) == 2
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with mock.patch.multiple(torch, get_num_threads=lambda: 32, set_num_threads=mock.DEFAULT) as patched:
        Hardware.choose("cpu")
    patched["set_num_threads"].assert_called_once_with(3)


@pytest.mark.skipif(not os.path.isdir("/dev/shm"), reason="needs /dev/shm")
@pytest.mark.parametrize(("megabytes", "workers"), [(64, 2), (16, 0), (8000, 16)])
def test_workers_fit_the_shared_memory(files, monkeypatch, megabytes, workers):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: mock.Mock(free=megabytes * 2**20))
    assert Hardware(torch.device("cuda"), "bf16").default_workers() == workers  # for batches of 9.6 MB


@pytest.mark.parametrize(("from_command_line", "workers"), [(True, 4), (False, 0)])
def test_a_gpu_on_windows_gets_workers_where_no_script_would_run_twice(files, monkeypatch, from_command_line, workers):
    monkeypatch.setattr(platform, "system", lambda: "Windows")
    monkeypatch.setattr("shuffleformer.machine.main_is_guarded", from_command_line)
    assert Hardware(torch.device("cuda"), "bf16").default_workers() == workers
