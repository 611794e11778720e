"""Training a model on a user's questions into a directory."""

import logging
from pathlib import Path
from typing import Any

from mrcrepro.config.settings import load_settings
from mrcrepro.config.specs import FineTuneSpec
from mrcrepro.data import datasets
from mrcrepro.data.readers.detect import QuestionSource
from mrcrepro.errors import InputError, raise_failures
from mrcrepro.experiments import own
from mrcrepro.experiments.own import FilePath
from mrcrepro.own_data.defaults import select_method
from mrcrepro.own_data.model import Model
from mrcrepro.own_data.preparation import prepare_data
from mrcrepro.own_data.splits import TRAIN_DIGESTS_FILE, collect_train_digests
from mrcrepro.utils.files import atomic_write, remove_path, remove_temporary_files
from mrcrepro.utils.progress import format_duration
lazy from mrcrepro.methods.schedules import count_training_steps
lazy from mrcrepro.models import serialization
lazy from mrcrepro.report import answers
lazy from mrcrepro.runner import cost_model, executor, planning, tasks, training_runs
lazy from mrcrepro.runner.keys import compute_key
lazy from mrcrepro.runner.store import ResultStore

RUN_LABEL = "training"

logger = logging.getLogger(__name__)


def train(
    train: QuestionSource,
    dev: QuestionSource | None = None,
    out: FilePath | None = None,
    *,
    profile: FilePath = "laptop",
    method: str | None = None,
    encoding: str = "utf-8",
    settings: dict[str, Any] | None = None,
) -> Model:
    """Train `method` on `train`, and save the weights that score best on `dev` in the directory `out`.

    `train` and `dev` are files, DataFrames or iterables of records; `prepare_data` describes their checks. `settings`
    overrides `profile`, whose first seed is used. `out` is required, and must be new or empty, or hold this same model.
    If `method` is None, `defaults.select_method` chooses it.
    """
    if not out:
        raise InputError(f"`out` must name a directory for the model, but is {out!r}.")
    output_directory = Path(out).expanduser().resolve()
    loaded_settings = load_settings(profile, settings)
    # An iterator can be read only once, so every later step reads these files.
    source_data = own.build_files_config(train, dev, None, encoding)
    files = dict(source_data.files)
    if method is None:
        method = select_method(loaded_settings, datasets.load(source_data)["train"])
    adapted, dataset = prepare_data(loaded_settings, files["train"], files.get("dev"), encoding=encoding, method=method)
    spec = own.build_method_spec(adapted, dataset, method)
    store = ResultStore.default()
    if _is_missing_or_empty(output_directory):
        _log_plan(spec, store)
    model = train_and_save(spec, output_directory, store)
    if scores := model.record.get("dev_scores"):
        logger.info("Dev, which selected the weights: %s.", answers.format_scores(scores))
        if scores["interval"][0] <= scores["chance"] or scores["accuracy"] < scores["overlap_rule"]:
            logger.warning("These dev questions do not show that the model beats both chance and the overlap rule.")
    return model


def train_and_save(spec: FineTuneSpec, output_directory: Path, store: ResultStore) -> Model:
    """Train `spec` into `output_directory`. An interrupted call resumes, and a completed one loads its model."""
    if output_directory == Path.cwd():
        raise InputError(f"The output directory {output_directory} is the working directory. Specify a new directory.")
    key = compute_key(spec)
    with tasks.acquire_run_lock(key, store, RUN_LABEL):
        if _is_missing_or_empty(output_directory):
            _write_trained_model(spec, key, output_directory, store)
            remove_path(store.get_checkpoint_path(key))
    if (output_directory / "model.json").is_file():
        model = Model(output_directory)
        if model.record["key"] == key:
            return model
    raise InputError(
        f"The output directory {output_directory} already holds other files or another model, and was not modified. "
        "Specify a new directory."
    )


def _is_missing_or_empty(directory: Path) -> bool:
    return not directory.exists() or (directory.is_dir() and not any(directory.iterdir()))


def _log_plan(spec: FineTuneSpec, store: ResultStore) -> None:
    split_sizes = datasets.get_split_sizes(spec.data)
    recipe = spec.recipe
    encoder = spec.model.stream
    runs = [*planning.plan_dependencies(spec, RUN_LABEL, store), planning.PlannedRun(RUN_LABEL, "pending", spec)]
    logger.info(
        "Training %s on %d questions, with %d dev questions, at max_length=%d: up to %d updates "
        "(epochs=%g, batch_size=%d) in about %s.",
        encoder.checkpoint.source + (" with idiom prototypes" if spec.model.prototypes else ""),
        split_sizes["train"],
        split_sizes["dev"],
        encoder.max_length,
        count_training_steps(split_sizes["train"], recipe.epochs, recipe.batch_size),
        recipe.epochs,
        recipe.batch_size,
        format_duration(cost_model.sum_costs(cost_model.estimate_costs(runs, store)).seconds),
    )


def _write_trained_model(spec: FineTuneSpec, key: str, output_directory: Path, store: ResultStore) -> None:
    remove_temporary_files(output_directory)
    splits = datasets.load(spec.data)
    with atomic_write(output_directory) as temporary_directory:
        # This precedes all training, so that an unwritable location fails at once.
        temporary_directory.mkdir()
        raise_failures(executor.execute_plan(planning.plan_dependencies(spec, RUN_LABEL, store), store))
        trainer = training_runs.train_model(spec, store, RUN_LABEL)
        trainer.load_best_weights()
        # This also raises if the last step diverged and no evaluation followed it.
        dev_choices = trainer.predict(trainer.dev_questions).argmax(1).tolist()
        trainer.weights.restore_precision()
        record = {"key": key, "is_cloze": own.is_cloze(spec.data), **tasks.get_provenance()}
        record |= training_runs.build_training_record(trainer)
        record["dev_scores"] = answers.score_choices(splits["dev"], dev_choices)
        serialization.save_model(trainer.model, temporary_directory, record)
        train_digests = sorted(collect_train_digests(splits["train"], spec.model.streams))
        (temporary_directory / TRAIN_DIGESTS_FILE).write_text("\n".join(train_digests), "utf-8")
        if output_directory.is_dir():
            output_directory.rmdir()
