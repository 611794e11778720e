"""Checks before any training: download and load the inputs of a plan's pending runs."""

import logging
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from mrcrepro import hub
from mrcrepro.config.settings import Settings
from mrcrepro.config.specs import CheckpointConfig, DatasetStatsSpec, FineTuneSpec, ModelConfig, PretrainSpec, RunSpec
from mrcrepro.data import datasets, downloads
from mrcrepro.errors import Failure, InputError, UnavailableError
from mrcrepro.runner.planning import PlannedRun
from mrcrepro.utils import paths
lazy from mrcrepro.models.loading import ModelSource
lazy from mrcrepro.models.serialization import build_model
lazy from mrcrepro.models.tokenization import Tokenizer

logger = logging.getLogger(__name__)


def check_runs(
    runs: list[PlannedRun], all_settings: Iterable[Settings], *, download_data: bool = False
) -> list[Failure]:
    """Mark as unavailable each pending run whose checkpoint cannot be loaded, and the runs that depend on it.

    Args:
        runs: A plan, in dependency order.
        all_settings: The settings of each notebook in the plan.
        download_data: Whether to download the public data too, for jobs on nodes that may have no network.

    Returns:
        A failure for each marked run, unless its only fault is that an optional checkpoint cannot be downloaded.
    """
    required_sources = {task.checkpoint for settings in all_settings for task in (settings.reading, settings.cloze)}
    # An input that many runs share is checked once, even if the check fails.
    get_error = cache(_get_error)
    errors: dict[PlannedRun, tuple[InputError, bool]] = {}

    def iter_errors(run: PlannedRun, spec: RunSpec) -> Iterator[tuple[InputError, bool]]:
        """Yield each error of `run`, and whether it is a failure."""
        yield from (errors[dependency] for dependency in run.dependencies if dependency in errors)
        if isinstance(spec, DatasetStatsSpec) and (error := get_error(_check_tokenizer, spec.checkpoint)):
            yield error, True
        for config in _list_single_stream_models(spec):
            if error := get_error(_check_model, config):
                is_required = config.stream.checkpoint.source in required_sources
                yield error, is_required or not isinstance(error, UnavailableError)
        if download_data and (error := get_error(_download_dataset, spec.data.name)):
            yield error, True

    for run in runs:
        if run.spec and run.state == "pending" and (first_error := next(iter_errors(run, run.spec), None)):
            errors[run] = first_error
            run.state = "unavailable"
            run.note = str(first_error[0])
    return [Failure(run.label, error) for run, (error, is_failure) in errors.items() if is_failure]


def list_unavailable_causes(runs: list[PlannedRun]) -> list[str]:
    """Return the distinct reasons why `runs` are unavailable, without those of `NotRun` placeholders."""
    return list(dict.fromkeys(run.note for run in runs if run.spec and run.state == "unavailable"))


def log_unavailable_causes(runs: list[PlannedRun]) -> None:
    """Log a warning for each distinct reason why `runs` are unavailable."""
    for cause in list_unavailable_causes(runs):
        logger.warning("Some runs are left out. %s", cause)


def _get_error[Argument](check: Callable[[Argument], object], argument: Argument) -> InputError | None:
    try:
        check(argument)
    except InputError as error:
        return error.with_traceback(None)
    return None


def _list_single_stream_models(spec: RunSpec) -> list[ModelConfig]:
    """Return one model for each stream of `spec`, with the fields that do not affect loading set to constants."""
    match spec:
        case FineTuneSpec():
            head = "masked_lm" if spec.model.has_masked_lm_head else spec.model.head
            streams = spec.model.streams
        case PretrainSpec():
            head, streams = "masked_lm", [spec.stream]
        case _:
            return []
    constants = dict.fromkeys(("pretraining", "mgia", "definitions", "idiom_tokens")) | {
        "smsa": False,
        "truncation": "head",
    }
    return [ModelConfig(head=head, stream=stream.replace(**constants)) for stream in streams]


def _check_tokenizer(checkpoint: CheckpointConfig) -> None:
    Tokenizer(hub.resolve_checkpoint_directory(checkpoint), lower_case=None, map_punctuation=False)


def _check_model(config: ModelConfig) -> None:
    _load_model_once(config, hub.compute_fingerprint(config.stream.checkpoint))


@cache
def _load_model_once(config: ModelConfig, _fingerprint: str) -> None:
    source = ModelSource(hub.resolve_checkpoint_directory(config.stream.checkpoint))
    build_model(config, [source], {})


def _download_dataset(dataset_name: str) -> None:
    if paths.get_data_directory() is None:
        for file_name in datasets.list_source_files(dataset_name):
            downloads.resolve_file(downloads.get_remote_file(file_name))
