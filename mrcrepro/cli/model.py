"""The commands that inspect a user's files, and train and apply models on them."""

import json
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from mrcrepro.cli.options import EncodingOption, JsonOption, OverridesOption, ProfileOption, parse_overrides
lazy from mrcrepro import own_data
lazy from mrcrepro.data.readers.detect import read_questions
lazy from mrcrepro.own_data import Model
lazy from mrcrepro.report.answers import format_scores

QuestionFileArgument = Annotated[Path, typer.Argument(help="CSV, JSON, Parquet or xlsx. BOOK.xlsx#SHEET is one sheet.")]
ModelDirectoryArgument = Annotated[Path, typer.Argument(help="A directory that `train` wrote.")]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace the output file if it exists.")]


def inspect(file: QuestionFileArgument, as_json: JsonOption = False, encoding: EncodingOption = "utf-8") -> None:
    """Check a file of questions, and print its statistics and the sheets and columns that it is read from."""
    question_file = read_questions(file, encoding)
    questions = question_file.questions
    answer_counts = Counter(question.answer for question in questions if question.answer is not None)
    option_counts = Counter(len(question.options) for question in questions)
    summary = {
        "format": question_file.format,
        "task": "cloze" if questions[0].is_cloze else "reading",
        "passages": question_file.passage_count,
        "questions": len(questions),
        "answered": answer_counts.total(),
        "options": dict(sorted(option_counts.items())),
        "answer_positions": dict(sorted(answer_counts.items())),
        "answer_numbering": question_file.answer_numbering,
        "longest_passage": max(len(question.passage) for question in questions),
        "repeated_options": sum(len(set(question.options)) < len(question.options) for question in questions),
        "columns": question_file.columns,
        "ignored_columns": question_file.ignored_columns,
        "sheets": question_file.sheets,
        "ignored_sheets": question_file.ignored_sheets,
    }
    if as_json:
        print(json.dumps(summary))
        return
    for name, value in summary.items():
        if value not in ([], {}, None):
            print(f"{name}: {value}")


def train(
    train: Annotated[Path, typer.Option(help="The training questions.")],
    out: Annotated[Path, typer.Option(help="A new or empty directory for the model.")],
    dev: Annotated[
        Path | None, typer.Option(help="The questions that select the best weights. By default, a split of --train.")
    ] = None,
    profile: ProfileOption = "laptop",
    overrides: OverridesOption = None,
    method: Annotated[
        str | None,
        typer.Option(
            help="baseline, SCL, CTS, a control, or a model of notebook 07.",
            show_default="prototypes for idiom blanks, otherwise baseline",
        ),
    ] = None,
    encoding: EncodingOption = "utf-8",
) -> None:
    """Train a model on your own questions. The same command resumes it."""
    settings = parse_overrides(overrides)
    model = own_data.train(train, dev, out, profile=profile, method=method, encoding=encoding, settings=settings)
    dev_accuracies = [accuracy for _, accuracy in model.record["dev"]]
    message = f"The model is in {out}."
    if dev_accuracies:
        message += f" Its dev accuracy is {max(dev_accuracies):.1%}."
    print(message)


def predict(
    model: ModelDirectoryArgument,
    file: QuestionFileArgument,
    encoding: EncodingOption = "utf-8",
    out: Annotated[
        Path | None, typer.Option(help="Write each answer's letter, text and probability to this .csv or .xlsx file.")
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Answer each question, in order. Without --out, print JSON lines: id, choice (from 0) and probabilities."""
    predictions = Model(model).predict(file, encoding, out=out, overwrite=overwrite)
    if out:
        print(f"The {len(predictions):,} answers are in {out}.")
        return
    for prediction in predictions:
        print(json.dumps(asdict(prediction)))


def evaluate(
    model: ModelDirectoryArgument,
    file: QuestionFileArgument,
    as_json: JsonOption = False,
    encoding: EncodingOption = "utf-8",
    errors: Annotated[
        Path | None, typer.Option(help="Write the wrongly answered questions to this .csv, .xlsx or .md file.")
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Score a model on a file with answers, with a 95% interval. Its training questions are excluded."""
    scores = Model(model).evaluate(file, encoding, errors=errors, overwrite=overwrite)
    if as_json:
        print(json.dumps(scores))
        return
    print(format_scores(scores))
    print(", ".join(f"{name} {scores[name]:.1%}" for name in ("precision", "recall", "f1")))
