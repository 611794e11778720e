"""Time every interface on generated files of two sizes, and on one as large as ChID. Print Markdown tables."""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import transformers

from mrcrepro import hub
from mrcrepro.config.specs import CheckpointConfig, DictionaryConfig
from mrcrepro.data import dictionary, example
from mrcrepro.data.question import BLANK
from mrcrepro.report.export import ReportTable
from mrcrepro.utils import paths

SIZES = (120, 1200)
CHID_PASSAGES = 520_711
CHID_IDIOMS = 3848
CHID_CANDIDATES = 7
SEGMENT_LENGTH = 80
Command = list[object]


def measure_command(command: Command, runs_directory: Path) -> tuple[float, float]:
    """Return the wall time in seconds and the peak memory in GB of `command`, in a new process. Requires Linux."""
    arguments = [str(argument) for argument in command]
    environment = os.environ | {"MRCREPRO_RUNS": str(runs_directory)}
    start_time = time.monotonic()
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(arguments, stdout=output, stderr=output, env=environment)
        _, wait_status, usage = os.wait4(process.pid, 0)
        if wait_status:
            output.seek(0)
            sys.exit(f"{arguments} failed:\n{output.read()}")
    seconds = time.monotonic() - start_time
    print(f"{seconds:6.1f} s  {' '.join(arguments)}", file=sys.stderr)
    return seconds, usage.ru_maxrss * 1024 / 1e9


def write_cloze_file(path: Path, num_passages: int) -> Path:
    """Write dictionary text in ChID's format, with about its passage lengths. Every fourth passage has two blanks."""
    entries = dictionary.read_dictionary(DictionaryConfig())
    text = "".join(entry.definition for entry in entries.values())
    idioms = [idiom for idiom in entries if len(idiom) == 4][:CHID_IDIOMS]
    rng = random.Random(num_passages)
    with path.open("w", encoding="utf-8") as file:
        for index in range(num_passages):
            num_blanks = 2 if index % 4 == 0 else 1
            candidates = [rng.sample(idioms, CHID_CANDIDATES) for _ in range(num_blanks)]
            starts = [rng.randrange(len(text) - SEGMENT_LENGTH) for _ in range(num_blanks + 1)]
            content = BLANK.join(text[start : start + SEGMENT_LENGTH] for start in starts)
            answers = [rng.choice(options) for options in candidates]
            record = {"content": content, "candidates": candidates, "groundTruth": answers}
            print(json.dumps(record, ensure_ascii=False), file=file)
    return path


def write_tiny_checkpoint(directory: Path) -> Path:
    """Write a BERT of under 1 MB, with which peak memory measures only the data and the libraries."""
    shape = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    bert_directory = hub.resolve_checkpoint_directory(CheckpointConfig(source="bert-base-chinese"))
    config = transformers.BertConfig.from_pretrained(bert_directory, **shape)
    transformers.BertModel(config).save_pretrained(directory)
    transformers.BertTokenizer.from_pretrained(bert_directory).save_pretrained(directory)
    return directory


def iter_sized_commands(directory: Path, size: int) -> Iterator[tuple[str, Command, Path]]:
    """Yield the name, command and store of each measurement on `size` questions. Later commands use earlier output."""
    files = dict(example.write_example_files(directory, size).files)
    cloze_train = write_cloze_file(directory / "cloze_train.txt", size)
    cloze_dev = write_cloze_file(directory / "cloze_dev.txt", size // 4)
    # The passage count seeds the text, and `evaluate` refuses training questions.
    cloze_test = write_cloze_file(directory / "cloze_test.txt", size + 1)
    reading_model = directory / "reading_model"
    cloze_model = directory / "cloze_model"
    demo = ["--profile", "demo"]
    reading_arguments = ["--train", files["train"], "--dev", files["dev"], "--out", reading_model, *demo]
    cloze_arguments = ["--train", cloze_train, "--dev", cloze_dev, "--out", cloze_model, *demo]
    study_arguments = ["3", *demo, "-p", "reading.questions", size, "-p", "control_questions", size]
    file_parameters = ["-p", "train_file", files["train"], "-p", "dev_file", files["dev"]]
    for name, arguments, store_name in (
        ("train, questions", ["train", *reading_arguments], "models"),
        ("train, blanks", ["train", *cloze_arguments], "models"),
        ("predict", ["predict", reading_model, files["train"]], "models"),
        ("predict --out, xlsx", ["predict", reading_model, files["train"], "--out", directory / "out.xlsx"], "models"),
        ("evaluate --errors", ["evaluate", cloze_model, cloze_test, "--errors", directory / "errors.csv"], "models"),
        ("plan, notebook 03", ["plan", *study_arguments], "computed"),
        ("compute, notebook 03", ["compute", *study_arguments], "computed"),
        ("results", ["results"], "computed"),
        ("merge of those results", ["merge", directory / "computed"], "merged"),
        ("run, notebook 03, on those results", ["run", *study_arguments, "--out", directory / "03"], "merged"),
        ("run, notebook 09, training", ["run", "9", *demo, *file_parameters, "--out", directory / "09"], "notebook"),
    ):
        yield name, ["mrcrepro", *arguments], directory / store_name

    notebook_path = paths.get_resource_directory("notebooks") / "09_your_own_data.ipynb"
    command = ["papermill", notebook_path, directory / "09.ipynb", "-p", "profile", "demo", *file_parameters]
    yield "papermill, notebook 09, on those results", command, directory / "notebook"
    script = "import sys; from mrcrepro.own_data import Model; Model(sys.argv[1]).predict(sys.argv[2])"
    yield "Model.predict in Python", [sys.executable, "-c", script, reading_model, files["train"]], directory / "models"


def iter_fixed_commands(directory: Path) -> Iterator[tuple[str, Command]]:
    """Yield the name and the `mrcrepro` arguments of each measurement that has one input size."""
    train_path = write_cloze_file(directory / "train.txt", CHID_PASSAGES)
    dev_path = write_cloze_file(directory / "dev.txt", 100)
    file_arguments = ["--train", train_path, "--dev", dev_path, "--out", directory / "model"]
    overrides = ["-p", "checkpoint", write_tiny_checkpoint(directory / "tiny"), "-p", "batch_size", 256]
    overrides += ["-p", "max_length", 54]
    yield "--help", ["--help"]
    yield "init", ["init", directory / "course"]
    yield "fetch, demo, from the cache", ["fetch", directory / "fetched", "--profile", "demo"]
    yield "plan, laptop", ["plan"]
    yield "run, all notebooks on shipped results", ["run", "--out", directory / "report"]
    teacher_arguments = ["3", "--only", "synthetic cross review: teacher 1, seed 0"]
    yield "verify --quick, one teacher", ["verify", *teacher_arguments, "--quick"]
    yield "verify, one teacher", ["verify", *teacher_arguments]
    yield f"inspect, {CHID_PASSAGES:,} passages", ["inspect", train_path]
    yield "train, an epoch of them, on a tiny model", ["train", *file_arguments, *overrides]


def main() -> None:
    sized_rows: dict[str, dict[str, float]] = {}
    fixed_rows = {}
    with tempfile.TemporaryDirectory() as directory:
        for size in SIZES:
            for name, command, runs_directory in iter_sized_commands(Path(directory, str(size)), size):
                seconds, _ = measure_command(command, runs_directory)
                sized_rows.setdefault(name, {})[f"{size:,} questions"] = seconds
        print(ReportTable.from_rows(sized_rows, "Seconds, including process start-up.").to_markdown(), flush=True)
        for name, arguments in iter_fixed_commands(Path(directory)):
            seconds, peak_gigabytes = measure_command(["mrcrepro", *arguments], Path(directory, "runs"))
            fixed_rows[name] = {"seconds": seconds, "peak GB": peak_gigabytes}
    caption = "Each command runs in a new process, whose peak memory is at least this script's."
    print(ReportTable.from_rows(fixed_rows, caption).to_markdown())


if __name__ == "__main__":
    main()
