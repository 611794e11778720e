"""Fails if a run's method changes and its spec's `version` does not. Differences in rounding are tolerated.

If the change is intended, increment `version` in config/specs.py and delete regression.json. The next test run writes
that file again.
"""

import json
from pathlib import Path

import factories
import pytest

from mrcrepro.experiments import idm, saccl
from mrcrepro.experiments.study import Study
from mrcrepro.runner import executor, planning
from mrcrepro.runner.keys import compute_key

EXPECTED_PATH = Path(__file__).with_name("regression.json")


def test_results_match_recorded_values_for_spec_version(bert, store):
    settings = factories.create_settings(bert, learning_rate=3e-3, **{"cloze.epochs": 2})
    model_study = idm.models(settings)
    specs = {
        "paper layout": saccl.build_baseline_spec(settings.reading.replace(layout="paper", truncation="both_ends"), 0),
        "CTS": saccl.curricula(settings).spec("CTS"),
        "pre-training": idm.build_pretraining_spec(settings, 0),
        **{arm: model_study.spec(arm) for arm in ("Full, second BERT", "masked LM, fine-tuned", "BiLSTM")},
        "prototypes": idm.build_prototypes_spec(settings, 0),
        "reading survey": saccl.survey(settings).spec("all"),
        "cloze survey": idm.survey(settings).spec("all"),
    }
    study = Study.from_grid("regression", (0,), lambda seed: specs)
    assert not executor.execute_plan(planning.build_plan([study], store), store)
    actual = {}
    for name, spec in specs.items():
        result = store.find_result(compute_key(spec))
        # The recorded values cover `gold_probability`, not the choice or each option's probability.
        table = result.table.drop(columns=result.table.filter(regex=r"choice$|probability_\d").columns)
        means = table.select_dtypes("number").astype(float).mean()
        losses = [loss for _, loss in result.record.get("loss", [])]
        actual[f"{name}, version {spec.version}"] = [*losses, *means.round(4)]
    if not EXPECTED_PATH.exists():
        EXPECTED_PATH.write_text(json.dumps(actual).replace("], ", "],\n ") + "\n")
        pytest.fail(f"{EXPECTED_PATH.name} was written. Commit it.")
    expected = json.loads(EXPECTED_PATH.read_text())
    assert actual == {name: pytest.approx(values, abs=3e-3) for name, values in expected.items()}
