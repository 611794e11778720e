"""Hardware selection, and the oneDNN kernel cache that limits memory on a CPU."""

import os
import platform
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from mrcrepro.errors import InputError
from mrcrepro.kernels import attention
from mrcrepro.runner import calibration
from mrcrepro.runner.calibration import time_call
from mrcrepro.training import hardware
from mrcrepro.training.hardware import Hardware, get_hardware


def test_environment_variables_override_defaults(monkeypatch):
    monkeypatch.setenv("MRCREPRO_PRECISION", "bf16")
    monkeypatch.setenv("MRCREPRO_MICRO_BATCH", "300")
    assert get_hardware() == Hardware(torch.device("cpu"), torch.bfloat16, 300)


@pytest.mark.parametrize(("precision", "expected"), [("bf16", 2048), ("fp32", 1024)])
def test_cpu_micro_batch_size_depends_on_precision(monkeypatch, precision, expected):
    monkeypatch.setenv("MRCREPRO_PRECISION", precision)
    assert get_hardware().micro_batch_tokens == expected


@pytest.mark.parametrize(("wall_seconds", "expected"), [(0.5, 0.5), (4.0, 0.55)])
def test_idle_estimate_ignores_time_spent_waiting_for_a_core(monkeypatch, wall_seconds, expected):
    calls = []
    monkeypatch.setattr(calibration, "time_call", lambda function, device: wall_seconds)
    monkeypatch.setattr(calibration, "time", SimpleNamespace(thread_time=lambda: len(calls)))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    assert calibration.estimate_idle_seconds(lambda: calls.append(None), torch.device("cpu")) == pytest.approx(expected)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc has arenas.")
def test_threads_that_start_after_import_share_one_malloc_arena():
    script = "import mrcrepro, ctypes, threading; thread = threading.Thread(target=bytearray, args=(10**4,))\n"
    script += "thread.start(); thread.join(); ctypes.CDLL(None).malloc_stats()"
    statistics = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stderr
    assert statistics.count("Arena ") == 1


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc has tunables.")
@pytest.mark.parametrize(
    ("tunables", "expected"),
    [
        ("", "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"),
        ("glibc.rtld.nns=4", "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0:glibc.rtld.nns=4"),
        ("glibc.malloc.tcache_count=3", "glibc.malloc.tcache_count=3"),
    ],
)
def test_restart_adds_malloc_tunables_and_keeps_the_arguments_and_input(tunables, expected):
    script = "import os, sys; from mrcrepro.utils import process; process.restart_with_malloc_tunables()\n"
    script += "print(os.environ['GLIBC_TUNABLES'], sys.argv[1:], input())"
    environment = os.environ | {"GLIBC_TUNABLES": tunables}
    command = [sys.executable, "-c", script, "a b", "成语"]
    output = subprocess.check_output(command, env=environment, input="line", text=True, timeout=60)
    assert output == f"{expected} ['a b', '成语'] line\n"


@pytest.mark.parametrize(
    ("statement", "exit_code"), [("pass", 0), ("sys.exit(0)", 0), ("sys.exit(2)", 2), ("1 / 0", 1)]
)
def test_skipping_teardown_keeps_the_exit_code_the_output_and_exit_handlers(statement, exit_code):
    script = f"""
import atexit, sys
from mrcrepro.utils import process
atexit.register(print, "teardown")
with process.skip_teardown_on_success():
    atexit.register(print, "handler")
    print("buffered")
    {statement}
"""
    completed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert completed.returncode == exit_code
    assert completed.stdout.split() == ["buffered", "handler", *(["teardown"] if exit_code else [])]


@pytest.mark.parametrize(
    ("name", "value"), [("MRCREPRO_DEVICE", "cuda:99"), ("MRCREPRO_PRECISION", "fp8"), ("MRCREPRO_MICRO_BATCH", "-1")]
)
def test_invalid_environment_variable_raises_with_its_value(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=repr(value)):
        get_hardware()


@pytest.fixture(params=["The NVIDIA driver on your system is too old", "CUDA error: no kernel image is available"])
def gpu_error(request, monkeypatch):
    """The error that a GPU raises, although torch counts it."""

    def raise_error(*_, **__):
        raise RuntimeError(f"{request.param}\nFor debugging, consider CUDA_LAUNCH_BLOCKING=1.")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", raise_error)
    hardware._select_default_device.cache_clear()
    yield request.param
    hardware._select_default_device.cache_clear()


def test_unusable_gpu_is_replaced_by_cpu_with_one_warning(gpu_error, monkeypatch, capsys):
    monkeypatch.delenv("MRCREPRO_DEVICE")
    assert [get_hardware().device.type for _ in range(2)] == ["cpu", "cpu"]
    (warning,) = capsys.readouterr().err.splitlines()
    assert warning.startswith("Using the CPU")
    assert gpu_error in warning


def test_unusable_gpu_is_an_error_if_requested(gpu_error, monkeypatch):
    monkeypatch.setenv("MRCREPRO_DEVICE", "cuda")
    with pytest.raises(InputError, match=f"cannot use the device 'cuda'.*{gpu_error}"):
        get_hardware()


def test_timing_synchronizes_the_given_device(monkeypatch):
    events = []
    monkeypatch.setattr(torch.accelerator, "synchronize", events.append)
    device = torch.device("cuda:1")
    time_call(lambda: events.append("call"), device)
    assert events == [device, "call", device]


@pytest.mark.parametrize(("hip_version", "expected"), [(None, True), ("7.1", False)])
def test_flash_attention_is_not_selected_on_amd_gpus(monkeypatch, hip_version, expected):
    monkeypatch.setattr(torch.version, "hip", hip_version)
    monkeypatch.setattr(torch.backends.cuda, "is_flash_attention_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    query = SimpleNamespace(shape=(10, 768), is_cuda=True, dtype=torch.bfloat16, device=torch.device("cuda"))
    assert attention._supports_flash_attention(query, num_heads=12) == expected


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch is built without oneDNN")
def test_onednn_evicts_kernels_of_old_shapes():
    script = "import mrcrepro, torch\nfor rows in [*range(2, 300), 2, 2]: torch.nn.GELU()(torch.ones(rows, 8))"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("ONEDNN")}
    environment["ONEDNN_VERBOSE"] = "profile_create"
    process = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True
    )
    *_, first_repeat, second_repeat = process.stdout.splitlines()
    assert "cache_miss" in first_repeat
    assert "cache_hit" in second_repeat
