"""The papers' methods, applied to a user's files."""

from pathlib import Path

from mrcrepro.config.sections import TaskSettings
from mrcrepro.config.settings import Settings
from mrcrepro.config.specs import DatasetConfig, FineTuneSpec
from mrcrepro.data import datasets, example
from mrcrepro.data.question import Question
from mrcrepro.data.readers.detect import QuestionSource
from mrcrepro.errors import InputError
from mrcrepro.experiments import idm, saccl
from mrcrepro.experiments.study import Study
from mrcrepro.utils import paths

FilePath = str | Path


def data_of(
    train: QuestionSource, dev: QuestionSource, test: QuestionSource | None = None, encoding: str = "utf-8"
) -> DatasetConfig:
    """Return the data set of these files, DataFrames or iterables, unchecked. `own_data.prepare_data` checks them."""
    data = build_files_config(train, dev, test, encoding)
    if "dev" not in dict(data.files):
        raise InputError(
            f"Dev questions are required, but got dev={dev!r}. `own_data.prepare_data` can split them off."
        )
    return data


def build_files_config(
    train: QuestionSource, dev: QuestionSource | None, test: QuestionSource | None, encoding: str
) -> DatasetConfig:
    """Return the data set of the sources that are given. Studies cannot train on it if it has no `dev`."""
    sources = {"train": train, "dev": dev, "test": test}
    files = tuple(
        (split, datasets.resolve_source(source))
        for split, source in sources.items()
        if source is not None and not (isinstance(source, str) and not source)
    )
    if "train" not in dict(files):
        raise InputError(f"Training questions are required, but got train={train!r}.")
    return DatasetConfig(name="files", files=files, encoding=encoding)


def _count_example_questions(settings: Settings) -> int:
    return settings.reading.control_questions // 2 + 1


def build_example_config(settings: Settings) -> DatasetConfig:
    """Return the data set of `example_data` without writing its files. Runs on either have the same keys."""
    return DatasetConfig(name="files", example_questions=_count_example_questions(settings))


def example_data(settings: Settings) -> DatasetConfig:
    """Write the example CSV files into the result store's directory, and return their data set."""
    return example.write_example_files(paths.get_runs_directory() / "example", _count_example_questions(settings))


def is_cloze(data: DatasetConfig) -> bool:
    """Return whether `data` contains cloze blanks rather than reading questions."""
    return datasets.load(data)["train"][0].is_cloze


def is_curriculum(method: str) -> bool:
    """Return whether `method` names a curriculum order, in any case."""
    return method.casefold() in map(str.casefold, saccl.CURRICULUM_ORDERS)


def training_questions(study: Study) -> list[Question]:
    """Return the training split of `study`, subsampled if the setting `questions` is given."""
    first_arm, _ = next(iter(study.runs))
    return datasets.load(study.spec(first_arm).data)["train"]


def _get_task_settings(settings: Settings, data: DatasetConfig) -> TaskSettings:
    return settings.cloze if is_cloze(data) else settings.reading


def build_baseline_spec(settings: Settings, data: DatasetConfig, seed: int) -> FineTuneSpec:
    """Return the baseline run on `data`, with the `cloze` settings for blanks and the `reading` settings otherwise."""
    # In a named profile, `questions` is the size of the embedded data. Only an override subsamples a user's file.
    num_questions = settings.get_overrides().get("cloze.questions" if is_cloze(data) else "reading.questions")
    spec = idm.build_bert_spec(settings, seed) if is_cloze(data) else saccl.build_baseline_spec(settings.reading, seed)
    return spec.with_dataset(data.replace(questions=num_questions))


def build_method_spec(settings: Settings, data: DatasetConfig, name: str) -> FineTuneSpec:
    """Return the first seed's run of method `name`: an order of notebook 04 or, for blanks, a model of notebook 07."""
    seed = _get_task_settings(settings, data).seeds[0]
    baseline = build_baseline_spec(settings, data, seed)
    methods = saccl.build_curriculum_arms(baseline, settings.reading)
    if is_cloze(data):
        for arm, model_spec in idm.build_model_arms(settings, seed).items():
            if isinstance(model_spec, FineTuneSpec):
                methods[arm] = model_spec.with_dataset(baseline.data)
        methods[idm.PROTOTYPES_ARM] = idm.build_prototypes_spec(settings, seed).with_dataset(baseline.data)
    for arm, spec in methods.items():
        if arm.casefold() == name.casefold():
            return spec
    raise InputError(f"There is no method {name!r} for this data and profile. Choose from: {'; '.join(methods)}.")


def teachers(settings: Settings, data: DatasetConfig) -> Study:
    """Return the study of cross review on `data`, with one arm per teacher."""

    def build_arms(seed: int) -> dict[str, FineTuneSpec]:
        return saccl.build_teacher_arms(build_baseline_spec(settings, data, seed), settings.reading)

    return Study.from_grid("own data cross review", _get_task_settings(settings, data).seeds, build_arms)


def curricula(settings: Settings, data: DatasetConfig) -> Study:
    """Return the study of the baseline and all five curriculum orders on `data`."""

    def build_arms(seed: int) -> dict[str, FineTuneSpec]:
        return saccl.build_curriculum_arms(build_baseline_spec(settings, data, seed), settings.reading)

    return Study.from_grid("own data curricula", _get_task_settings(settings, data).seeds, build_arms)


def build_studies(settings: Settings, data: DatasetConfig) -> list[Study]:
    """Return the studies of notebook 09 on `data`."""
    return [teachers(settings, data), curricula(settings, data)]
