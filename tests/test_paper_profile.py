"""The paper profile requires a GPU, so these tests run each kind of spec for a few steps on tiny substitutes."""

import json
import re
import shlex

import yaml
from legacy_checkpoints import write_legacy_checkpoint
from mock_hub import COMMIT

from mrcrepro import hub
from mrcrepro.config import settings, specs
from mrcrepro.data import datasets
from mrcrepro.experiments import catalogue
from mrcrepro.notebook import Kit
from mrcrepro.report import claims
from mrcrepro.utils.files import compute_sha256

TASK_OVERRIDES = {"questions": 8, "layout_questions": 4, "batch_size": 4, "epochs": 1, "evaluations": 1}
OVERRIDES = {
    "seeds": [0],
    "max_length": 48,
    "reading": TASK_OVERRIDES | {"data": "synthetic", "control_questions": 8},
    "cloze": TASK_OVERRIDES | {"data": "idiom-examples", "bilstm_epochs": 1},
    "pretraining": {"epochs": 1, "evaluations": 1, "batch_size": 8},
}


def test_plan_estimates_every_run_without_data_or_network(run_command, hub_server):
    hub_server.default_fault = "disconnect"
    runs = json.loads(run_command("plan", "--profile", "paper", "--json").stdout)["runs"]
    assert len(runs) > 250
    omitted_notes = {f"the setting {name} is false" for name in ("compare_readings", "ordinary_ablations")}
    assert {run["note"] for run in runs if run["state"] != "shipped" and not run["seconds"]} == omitted_notes
    assert {"models: Full, seed 2", "other encoders: ALBERT CTS, seed 0"} < {run["label"] for run in runs}


def test_each_kind_of_run_trains_on_legacy_checkpoints_and_every_claim_gets_a_verdict(
    hub_server, bert, store, run_command, tmp_path, monkeypatch
):
    paper = settings.load_settings("paper")
    hub_server.add_checkpoint(paper.reading.checkpoint, bert, hub.PINNED_REVISIONS[paper.reading.checkpoint])
    names = {
        "roberta": paper.reading.roberta_checkpoint,
        "albert": paper.reading.albert_checkpoint,
        "xlnet": paper.cloze.xlnet_checkpoint,
    }
    for family, name in names.items():
        write_legacy_checkpoint(tmp_path / family, family)
        hub_server.add_checkpoint(name, tmp_path / family, hub.PINNED_REVISIONS.get(name, COMMIT))
    roberta_checksum = compute_sha256(tmp_path / "roberta" / "pytorch_model.bin")
    monkeypatch.setattr(hub.conversion, "PINNED_LEGACY_CHECKSUMS", {roberta_checksum})
    dictionary_path = tmp_path / "idioms.csv"
    # The pre-training corpus consists of the dictionary's entries for training options.
    train = datasets.load(specs.DatasetConfig(name="idiom-examples", questions=TASK_OVERRIDES["questions"]))["train"]
    entries = [f"{idiom},一个成语,他总是{idiom}。\n" for idiom in train[0].options]
    dictionary_path.write_text("".join(["word,explanation,example\n", *entries]), "utf-8")
    overrides = OVERRIDES | {"dictionary": str(dictionary_path)}
    profile_path = tmp_path / "reduced.yaml"
    profile_path.write_text(yaml.safe_dump({"profile": "paper"} | overrides), "utf-8")

    plan_output = run_command("plan", "--profile", profile_path).stdout
    assert re.search(r"^unavailable .* models: Full, seed 0$", plan_output, re.MULTILINE)
    albert_command, xlnet_command = re.findall(r"^  mrcrepro (convert .*)$", plan_output, re.MULTILINE)
    for command in (albert_command, xlnet_command):
        assert run_command(*shlex.split(command)).returncode == 0

    completed = run_command("compute", *range(1, 9), "--profile", profile_path)
    assert completed.returncode == 0, completed.stderr
    runs = json.loads(run_command("plan", *range(1, 9), "--profile", profile_path, "--json").stdout)["runs"]
    assert {run["state"] for run in runs if run["key"]} <= {"done", "shipped"}
    done_labels = " ".join(run["label"] for run in runs if run["state"] == "done")
    assert [name for name in ("RoBERTa", "ALBERT", "XLNet", "Full") if name not in done_labels] == []

    kit = Kit(settings.load_settings("paper", overrides), store)
    studies = catalogue.claim_studies(kit.settings)
    claim_results = claims.judge(dict(zip(studies, kit.results(*studies.values()), strict=True)))
    # The embedded data has no split from another domain.
    not_run = [result.claim for result in claim_results if result.verdict == "not run"]
    assert not_run == [result.claim for result in claim_results if result.claim.split != "test"]
