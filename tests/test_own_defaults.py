"""The defaults and checks of training on a user's questions."""

from dataclasses import replace

import factories
import file_writers
import pandas as pd
import pytest
import torch

from mrcrepro import hub, own_data
from mrcrepro.config.settings import load_settings
from mrcrepro.config.specs import DatasetConfig
from mrcrepro.data import datasets, synthetic
from mrcrepro.data.question import BLANK, Question
from mrcrepro.errors import InputError
from mrcrepro.experiments import own
from mrcrepro.experiments.study import build_finetune_spec
from mrcrepro.methods.schedules import count_training_steps
from mrcrepro.models import serialization
from mrcrepro.models.loading import read_max_length
from mrcrepro.models.tokenization import Tokenizer
from mrcrepro.own_data import defaults
from mrcrepro.own_data.encoder_input import fit_questions
from mrcrepro.own_data.splits import split_by_passage
from mrcrepro.training.hardware import Hardware

OBJECTS = ("茶叶", "手套", "杂志", "蜡烛", "皮球", "花瓶", "毛巾")
GREEK_QUESTIONS = [
    Question(str(index), f"η άννα έχει {index} γάτες", "πόσες γάτες", ("μία", "δύο"), 0) for index in range(5)
]


def create_lookup_questions(count, start=0):
    """Return questions whose answer is the only option in the passage."""
    questions = []
    for index in range(start, start + count):
        options = tuple(OBJECTS[(index + offset) % len(OBJECTS)] for offset in range(4))
        passage = f"第{index}天他带来了{options[index % 4]}。"
        questions.append(Question(str(index), passage, "他带来了什么？", options, index % 4))
    return questions


@pytest.fixture
def tiny_hub(bert, monkeypatch):
    """Resolve every checkpoint name to the tiny BERT."""
    monkeypatch.setattr(hub, "resolve_checkpoint_directory", lambda checkpoint: bert)


def adapt_reading(questions, profile="laptop", is_curriculum=False, **overrides):
    return defaults.adapt_settings(load_settings(profile, overrides), questions, is_curriculum=is_curriculum).reading


@pytest.mark.usefixtures("tiny_hub")
def test_default_training_learns_a_small_file_and_reports_plan_and_baselines(run_command, tmp_path):
    path = file_writers.write_csv(tmp_path / "train.csv", create_lookup_questions(40))
    process = run_command("train", "--train", path, "--out", tmp_path / "model")
    assert "on 32 questions, with 8 dev questions, at max_length=512: up to 40 updates" in process.stderr
    assert "accuracy 100.0% [63.1%, 100.0%] on 8 questions; chance 25.0%, overlap rule 100.0%" in process.stderr
    model = own_data.Model(tmp_path / "model")
    assert model.record["updates"] < 40
    long_questions = [
        replace(question, passage="天气很好。" * 60 + question.passage, question="请读短文。" * 30 + question.question)
        for question in create_lookup_questions(8, start=40)
    ]
    long_path = file_writers.write_csv(tmp_path / "long.csv", long_questions)
    process = run_command("evaluate", tmp_path / "model", long_path)
    assert "on 8 questions" in process.stdout
    assert "truncates" not in process.stderr
    assert model.evaluate(create_lookup_questions(20, start=50))["accuracy"] == 1


@pytest.mark.usefixtures("tiny_hub")
@pytest.mark.parametrize("question_count", [1, 30, 300, 3000])
def test_every_file_size_gets_enough_updates(question_count):
    reading = adapt_reading(create_lookup_questions(question_count))
    assert count_training_steps(question_count, reading.epochs, reading.batch_size) >= defaults.MIN_UPDATES
    assert reading.patience < reading.evaluations


@pytest.mark.usefixtures("tiny_hub")
def test_curriculum_has_complete_stages_and_no_early_stopping():
    reading = adapt_reading(create_lookup_questions(3000), is_curriculum=True)
    assert (reading.epochs, reading.patience) == (8, None)
    assert reading.learning_rate < adapt_reading(create_lookup_questions(3000)).learning_rate


@pytest.mark.usefixtures("tiny_hub")
def test_changelog_settings_restore_the_former_defaults():
    former = {"max_length": 128, "epochs": 1, "batch_size": 32, "learning_rate": 2e-4, "evaluations": 4}
    former |= {"overlap_features": False, "checkpoint": "google-bert/bert-base-chinese"}
    english = [example.english for example in synthetic.generate("tests", 30)]
    data = DatasetConfig(name="files")
    expected = build_finetune_spec(load_settings().reading, data, 0)
    assert build_finetune_spec(adapt_reading(english, **former), data, 0) == expected


@pytest.mark.usefixtures("tiny_hub")
def test_paper_layout_and_other_profiles_keep_the_papers_model():
    questions = create_lookup_questions(30)
    assert not adapt_reading(questions, layout="paper").overlap_features
    for profile in ("demo", "paper"):
        assert adapt_reading(questions, profile) == load_settings(profile).reading


@pytest.mark.usefixtures("tiny_hub")
def test_cuda_trains_every_layer_of_a_large_file_unless_a_related_setting_is_given(monkeypatch):
    questions = create_lookup_questions(3000)
    assert adapt_reading(questions).trained_layers == 2
    monkeypatch.setattr(defaults, "get_hardware", lambda: Hardware(torch.device("cuda"), torch.bfloat16, 2048))
    reading = adapt_reading(questions)
    assert (reading.layers, reading.trained_layers, reading.learning_rate) == (None, None, 2e-5)
    assert adapt_reading(questions[:300]).trained_layers == 2
    assert adapt_reading(questions, learning_rate=2e-4).trained_layers == 2


@pytest.mark.usefixtures("tiny_hub")
def test_only_english_text_gets_the_english_checkpoint(caplog):
    english = [example.english for example in synthetic.generate("tests", 5)]
    assert adapt_reading(english, "demo").checkpoint == "google-bert/bert-base-uncased"
    assert "checkpoint=google-bert/bert-base-uncased" in caplog.text
    mixed = Question("1", "他在看NBA和CBA，用的是iPhone。", "他看什么？", ("NBA", "CBA"), 0)
    assert adapt_reading([mixed]).checkpoint == "google-bert/bert-base-chinese"


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert"])
def test_checkpoint_limit_is_the_encoders(checkpoint, family):
    model = factories.create_model(checkpoint(family))
    assert read_max_length(checkpoint(family)) == model.streams[0].encoder.max_length


@pytest.mark.parametrize(
    ("profile", "overrides", "changes", "expected"),
    [
        ("laptop", {"epochs": 2, "reading.layout": "paper"}, {}, "prototypes"),
        ("laptop", {"checkpoint": "my/model"}, {}, "baseline"),
        ("laptop", {"trained_layers": 2}, {}, "baseline"),
        ("paper", {}, {}, "baseline"),
        ("laptop", {}, {"options": ("cats", "dogs")}, "baseline"),
        ("laptop", {}, {"options": OBJECTS}, "baseline"),
        ("laptop", {}, {"question": "哪个？", "blank": None}, "baseline"),
    ],
)
def test_prototypes_are_the_default_method_for_idiom_blanks_only(profile, overrides, changes, expected):
    questions = [replace(factories.create_cloze_question(), **changes)]
    assert defaults.select_method(load_settings(profile, overrides), questions) == expected


@pytest.mark.usefixtures("tiny_hub")
@pytest.mark.parametrize(("method", "max_length"), [(None, 54), ("baseline", 512)])
def test_default_training_on_an_iterator_of_idiom_blanks_saves_prototypes(tmp_path, method, max_length):
    questions = [
        replace(factories.create_cloze_question(f"第{index}次{BLANK}。", index % 7), id=str(index))
        for index in range(20)
    ]
    own_data.train(iter(questions), out=tmp_path / "model", method=method, settings={"epochs": 1})
    model, _ = serialization.load_model(tmp_path / "model")
    assert model.spec.stream.max_length == max_length
    assert bool(model.spec.prototypes) == (method is None)


def test_head_applies_to_the_baseline_on_blanks():
    data = own.data_of([factories.create_cloze_question()], [factories.create_cloze_question()])
    assert (
        own.build_method_spec(load_settings("laptop", {"head": "masked_lm"}), data, "baseline").model.head
        == "masked_lm"
    )


def test_dev_split_shares_no_passage_with_training():
    questions = [
        replace(question, passage=f"第{index // 4}段") for index, question in enumerate(create_lookup_questions(100))
    ]
    train, dev = split_by_passage(questions)
    assert (len(train), len(dev)) == (80, 20)
    assert {question.passage for question in train}.isdisjoint(question.passage for question in dev)
    assert list(map(len, split_by_passage(questions[:5]))) in ([4, 1], [1, 4])
    with pytest.raises(InputError, match="at least 2 passages"):
        split_by_passage(questions[:4])


def test_training_questions_are_excluded_from_dev_and_test_or_refused(bert, caplog):
    settings = factories.create_settings(bert)
    train = create_lookup_questions(10)
    copies = [
        replace(question, id=f"copy{question.id}", passage=f"第 {question.passage[1:]}", options=question.options[::-1])
        for question in train[:3]
    ]
    new_questions = create_lookup_questions(2, start=10)
    _, data = own_data.prepare_data(settings, train, copies + new_questions, new_questions + copies[:1])
    assert datasets.load(data) == {"train": train, "dev": new_questions, "test": new_questions}
    assert "3 of 5 dev questions are also training questions" in caplog.text
    assert "1 of 3 test questions" in caplog.text
    with pytest.raises(InputError, match="All 3 dev questions are also training questions"):
        own_data.prepare_data(settings, train, copies)


def test_model_refuses_unreadable_text_and_its_own_training_questions(profile_file, tmp_path, caplog):
    with pytest.raises(InputError, match=r"89% of the tokens in the train questions .*`checkpoint`"):
        own_data.train(GREEK_QUESTIONS, out=tmp_path / "model", profile=profile_file)
    questions = create_lookup_questions(12)
    header, *rows = file_writers.build_rows(questions[:8])
    model = own_data.train(pd.DataFrame(rows, columns=header), questions[8:], tmp_path / "model", profile=profile_file)
    for method in (model.predict, model.evaluate):
        with pytest.raises(InputError, match="89% of the tokens in the input questions"):
            method(GREEK_QUESTIONS)
    assert len(model.predict([own_data.question("有茶叶。", "有什么？", OBJECTS)] * 2)) == 2
    assert len(model.predict([*questions, GREEK_QUESTIONS[3]])) == 13
    assert "in 1 of 13 input questions, such as question 3" in caplog.text
    with pytest.raises(InputError, match="All 8 input questions are also training questions"):
        model.evaluate(questions[:8])


@pytest.mark.parametrize("layout", ["paper", "shared"])
@pytest.mark.parametrize(
    "changes",
    [
        {"question": "请读短文。" * 30 + "他带来了什么？"},
        {"question": "please read " * 30 + "他带来了什么？", "passage": ""},
        {"options": ("长" * 90, "短")},
        {"options": ("长" * 90, "宽" * 80), "question": "请" * 90 + "他带来了什么？", "passage": "好" * 200},
    ],
)
def test_question_over_max_length_is_shortened_and_counted(bert, caplog, layout, changes):
    model = factories.create_model(bert, layout=layout)
    short_question, question = create_lookup_questions(2)
    questions = [short_question, replace(question, **changes)]
    fitted = fit_questions(questions, model.spec.streams, [model.preprocessors[0].tokenizer], "input")
    assert fitted[0] == short_question
    assert fitted[1].question.endswith("他带来了什么？")
    assert max(sequence.position_ids.max() for sequence in model.tokenize(fitted[1]).streams[0]) < 64
    assert "max_length=64 truncates the question text or an option in 1 of 2 input questions" in caplog.text


@pytest.mark.parametrize(
    "question",
    [Question("7", "好" * 55, "为什么", ("大家", "他"), 0), factories.create_cloze_question("好" * 58 + BLANK)],
)
def test_truncated_passages_are_counted_exactly(bert, caplog, question):
    arguments = [[factories.create_encoder_config(bert)], [Tokenizer(bert, None, True)], "dev"]
    fit_questions([question], *arguments)
    assert not caplog.text
    fit_questions([question, replace(question, passage="很" + question.passage)], *arguments)
    assert "max_length=64 truncates the passage in 1 of 2 dev questions" in caplog.text


def test_missing_training_questions_and_output_directory_are_named():
    with pytest.raises(InputError, match="train=None"):
        own.data_of(None, "dev.csv")
    with pytest.raises(InputError, match="dev=None"):
        own.data_of("train.csv", None)
    with pytest.raises(InputError, match="`out` must name a directory"):
        own_data.train("train.csv")


def test_training_questions_of_a_saved_checkpoint_are_excluded(bert, store, tmp_path):
    def train_model(train, dev, checkpoint, name):
        settings = {"checkpoint": str(checkpoint), "epochs": 1}
        return own_data.train(train, dev, tmp_path / name, profile="demo", settings=settings)

    first, second, held_out = (create_lookup_questions(4, start) for start in (0, 4, 8))
    train_model(first, held_out, bert, "first")
    model = train_model(second, first + held_out, tmp_path / "first", "second")
    assert model.record["dev_scores"]["n"] == len(held_out)
    assert model.evaluate(first + second + held_out)["excluded"] == len(first + second)


@pytest.mark.usefixtures("tiny_hub")
def test_given_curriculum_settings_apply_to_a_curriculum_only():
    questions = create_lookup_questions(300)
    overrides = {"curriculum_epochs": 2, "curriculum_learning_rate": 3e-5}
    reading = adapt_reading(questions, is_curriculum=True, **overrides)
    assert (reading.epochs, reading.learning_rate) == (2, 3e-5)
    assert adapt_reading(questions, **overrides).epochs == adapt_reading(questions).epochs


def test_dev_split_keeps_the_blanks_of_one_text_together():
    questions = [
        Question(str(index), f"第{index}天买了{text}", "", ("茶叶", "手套"), answer, blank=0)
        for index in range(20)
        for answer, text in enumerate((f"{BLANK}和手套", f"茶叶和{BLANK}"))
    ]
    train, dev = split_by_passage(questions)
    assert len(dev) == 8
    assert {question.id for question in train}.isdisjoint(question.id for question in dev)
