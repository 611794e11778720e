"""Every process-wide setting that mrcrepro makes. Importing this module loads none of the configured libraries."""

import atexit
import csv
import ctypes
import gc
import logging
import os
import platform
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

lazy import matplotlib
lazy import torch
lazy import transformers
lazy from huggingface_hub import constants as hub_constants
lazy from matplotlib import font_manager

# Parameters of glibc's mallopt(3).
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8
_MALLOC_TUNABLES = "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"
_MAX_TIMEOUT_SECONDS = 86_400


class _ConsoleHandler(logging.Handler):
    """Write each message to the current `sys.stderr` or `sys.stdout`, which Jupyter and test runners replace."""

    def emit(self, record: logging.LogRecord) -> None:
        # Jupyter displays stderr on a red background. `mrcrepro run` sets batch mode, and forwards only stderr.
        use_stdout = record.levelno < logging.WARNING and _get_kernel() is not None and not is_batch_mode()
        print(self.format(record), file=sys.stdout if use_stdout else sys.stderr, flush=True)


def configure_logging() -> None:
    """Print the `mrcrepro` logger's messages from level INFO, on stderr except for INFO messages in a notebook."""
    logger = logging.getLogger("mrcrepro")
    logger.setLevel(logging.INFO)
    logger.addHandler(_ConsoleHandler())
    # A handler on the root logger would print each message again.
    logger.propagate = False


def configure_onednn() -> None:
    """Limit oneDNN's primitive cache. oneDNN reads the variable once, so call this before any torch operation.

    Packed batches keep introducing new shapes. The default of 1,024 cached primitives fragments the heap, and memory
    usage then grows at every step.
    """
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "128")


def limit_malloc_arenas() -> None:
    """Make all threads share glibc's main arena, so that a block that one frees is available to the others.

    Existing arenas stay in use, so call this before importing libraries that start threads.
    """
    _set_malloc_option(_M_ARENA_MAX, 1)


@cache
def configure_allocator() -> None:
    """Stop glibc from returning large allocations to the kernel, which causes page faults at every step."""
    # Both thresholds apply only to the main arena.
    _set_malloc_option(_M_MMAP_THRESHOLD, 2**30)
    _set_malloc_option(_M_TRIM_THRESHOLD, -1)  # -1 disables trimming.


def restart_with_malloc_tunables() -> None:
    """Execute this command again without glibc's caches of small blocks, unless GLIBC_TUNABLES configures malloc.

    Each aligned allocation of a tensor splits off a small block. Cached blocks are never merged with their neighbors,
    so they fragment the heap. glibc reads its tunables only when a process starts. Child processes inherit them.
    """
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    if _uses_glibc() and "glibc.malloc." not in tunables:
        environment = os.environ | {"GLIBC_TUNABLES": f"{_MALLOC_TUNABLES}:{tunables}".rstrip(":")}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)


def _set_malloc_option(option: int, value: int) -> None:
    if _uses_glibc():
        ctypes.CDLL(None).mallopt(option, value)


def _uses_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable the cycle collector within the block. While torch is imported, it would scan long-lived objects."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def skip_teardown_on_success() -> Iterator[None]:
    """If the block exits with status 0, end the process without freeing its modules, which takes a second with torch.

    Threads are still joined, and the exit handlers that the block registers still run.
    """

    def exit_immediately() -> None:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        os._exit(0)

    # Exit handlers run in the reverse order of their registration.
    atexit.register(exit_immediately)
    try:
        yield
    except BaseException as error:
        if not isinstance(error, SystemExit) or error.code:
            atexit.unregister(exit_immediately)
        raise


def install_import_finder(finder: Any) -> None:
    """Let `finder`, a meta path finder, handle imports before Python's own finders."""
    sys.meta_path.insert(0, finder)


def raise_csv_field_limit(min_length: int) -> None:
    """Let the `csv` module read fields of `min_length` characters. Its default limit is 131,072."""
    csv.field_size_limit(max(csv.field_size_limit(), min_length))


def configure_transformers() -> None:
    """Hide transformers' progress bars and warnings. mrcrepro omits layers on purpose, and reports missing weights."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


def configure_hub_timeouts() -> None:
    """Limit the timeouts that the HF_HUB_* variables set. Above 2**31 milliseconds, httpcore2 raises OverflowError."""
    hub_constants.HF_HUB_ETAG_TIMEOUT = min(hub_constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    hub_constants.HF_HUB_DOWNLOAD_TIMEOUT = min(hub_constants.HF_HUB_DOWNLOAD_TIMEOUT, _MAX_TIMEOUT_SECONDS)


def configure_matplotlib(font_path: str, rc_params: Mapping[Any, Any]) -> None:
    """Make the font file at `font_path` the fallback of every font family, and update `rcParams` with `rc_params`.

    Themes such as `seaborn.set_theme()` overwrite `font.family`, so its validator appends the fallback to each value.
    """
    font_manager.fontManager.addfont(font_path)
    fallback_family = font_manager.FontProperties(fname=font_path).get_name()
    validate_families = matplotlib.rcParams.validate["font.family"]

    def append_fallback(families: Any) -> list[str]:
        return list(dict.fromkeys([*validate_families(families), fallback_family]))

    matplotlib.rcParams.validate["font.family"] = append_fallback
    matplotlib.rcParams.update(rc_params)


def configure_papermill(*, fresh: bool) -> None:
    """Set the variables that notebook kernels inherit, and hide papermill's warnings."""
    os.environ["MRCREPRO_BATCH"] = "1"
    if fresh:
        os.environ["MRCREPRO_FRESH"] = "1"
    logging.getLogger("papermill").setLevel(logging.ERROR)


def configure_submitit() -> None:
    """Hide submitit's warning for each `sacct` call on a cluster without accounting, where `squeue` is used instead."""
    logging.getLogger("submitit").setLevel(logging.ERROR)


def configure_worker(device: str, num_threads: int) -> None:
    """Restrict this worker process to `device` and `num_threads` threads."""
    os.environ["MRCREPRO_DEVICE"] = device
    os.environ["MRCREPRO_BATCH"] = "1"
    os.environ["OMP_NUM_THREADS"] = str(num_threads)
    torch.set_num_threads(num_threads)


@contextmanager
def limit_threads(max_threads: int | None) -> Iterator[None]:
    """Limit torch to `max_threads` threads within the block. None sets no limit."""
    num_threads = torch.get_num_threads()
    torch.set_num_threads(min(num_threads, max_threads or num_threads))
    try:
        yield
    finally:
        torch.set_num_threads(num_threads)


def _get_kernel() -> Any:
    """Return the Jupyter kernel that this process is, or None."""
    return getattr(sys.modules["IPython"].get_ipython(), "kernel", None) if "IPython" in sys.modules else None


def is_interactive_kernel() -> bool:
    """Return whether the current cell's client can answer a prompt, as JupyterLab can and papermill cannot."""
    kernel = _get_kernel()
    if kernel is None or is_batch_mode():
        return False
    return bool(kernel.get_parent().get("content", {}).get("allow_stdin"))


def is_batch_mode() -> bool:
    """Return whether MRCREPRO_BATCH is set, which replaces widgets and progress bars with static output."""
    return bool(os.environ.get("MRCREPRO_BATCH"))
