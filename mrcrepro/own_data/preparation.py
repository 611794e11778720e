"""From a user's questions to the data set and the settings that training uses."""

from mrcrepro import hub
from mrcrepro.config.settings import Settings
from mrcrepro.config.specs import DatasetConfig
from mrcrepro.data import datasets
from mrcrepro.data.readers.detect import QuestionSource
from mrcrepro.experiments import own
from mrcrepro.experiments.idm import PROTOTYPES_ARM
from mrcrepro.own_data.defaults import adapt_settings
from mrcrepro.own_data.encoder_input import fit_questions
from mrcrepro.own_data.splits import collect_train_digests, exclude_training_questions, split_by_passage
lazy from mrcrepro.models.tokenization import Tokenizer


def prepare_data(
    settings: Settings,
    train: QuestionSource,
    dev: QuestionSource | None = None,
    test: QuestionSource | None = None,
    *,
    encoding: str = "utf-8",
    method: str = "SCL",
) -> tuple[Settings, DatasetConfig]:
    """Read and check the splits, and return `settings` with defaults that suit them, and their data set.

    Without `dev`, it is split from `train` by passage. Dev and test questions that are also in `train` are removed.
    The defaults are those for `method`. All curricula have the same, and a study uses them for its baseline too.
    """
    source_data = own.build_files_config(train, dev, test, encoding)
    source_splits = datasets.load(source_data)
    splits = dict(source_splits)
    if "dev" not in splits:
        train_split, dev_split = split_by_passage(splits.pop("train"))
        splits = {"train": train_split, "dev": dev_split} | splits
    has_prototypes = method.casefold() == PROTOTYPES_ARM
    settings = adapt_settings(
        settings, splits["train"], is_curriculum=own.is_curriculum(method), has_prototypes=has_prototypes
    )

    encoders = own.build_method_spec(settings, source_data, method).model.streams
    tokenizers = [
        Tokenizer(hub.resolve_checkpoint_directory(encoder.checkpoint), encoder.lower_case, encoder.map_punctuation)
        for encoder in encoders
    ]
    splits = {name: fit_questions(questions, encoders, tokenizers, name) for name, questions in splits.items()}
    train_digests = collect_train_digests(splits["train"], encoders)
    for name in list(splits)[1:]:
        splits[name] = exclude_training_questions(splits[name], train_digests, name)
    if splits == source_splits:
        return settings, source_data
    return settings, own.data_of(splits["train"], splits["dev"], splits.get("test"))
