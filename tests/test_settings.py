"""Loading, overriding and validating profiles."""

from pathlib import Path

import pytest

from mrcrepro.cli.options import load_cli_settings
from mrcrepro.config import settings
from mrcrepro.errors import InputError


def test_only_paper_profile_uses_paper_layout():
    layouts = {
        name: {getattr(settings.load_settings(name), task).layout for task in settings.TASKS}
        for name in settings.PROFILES
    }
    assert layouts == {"demo": {"shared"}, "laptop": {"shared"}, "paper": {"paper"}}


def test_bare_name_sets_both_tasks_and_dotted_name_sets_one():
    loaded = settings.load_settings("demo", {"epochs": 3, "cloze.layout": "paper"})
    assert loaded.get_overrides() == {"reading.epochs": 3, "cloze.epochs": 3, "cloze.layout": "paper"}


def test_section_overrides_only_listed_settings():
    assert settings.load_settings("laptop", {"reading": {"max_length": 256}}).get_overrides() == {
        "reading.max_length": 256
    }


def test_profile_file_overrides_its_named_profile(tmp_path):
    # YAML reads 5e-5 as a string.
    (tmp_path / "custom.yaml").write_bytes(b"\xef\xbb\xbfprofile: demo\r\nreading:\r\n  learning_rate: 5e-5\r\n")
    assert settings.load_settings(tmp_path / "custom.yaml").get_overrides() == {"reading.learning_rate": 5e-5}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"epoch": 2}, "Unknown setting `epoch`. Did you mean `epochs`"),
        ({"reading": {"max_lenght": 2}}, "Did you mean `reading.max_length`"),
        ({"epochs": "two"}, "`reading.epochs` cannot be 'two'"),
        ({"epochs": True}, "`reading.epochs` cannot be True"),
        ({"epochs": float("nan")}, "`reading.epochs` cannot be nan"),
        ({"layout": "packed"}, "'paper' or 'shared'"),
        ({"definitions": "false"}, "`cloze.definitions` cannot be 'false'"),
        ({"seeds": [1, 1]}, "different seeds"),
    ],
)
def test_invalid_setting_raises_with_its_name(overrides, message):
    with pytest.raises(InputError, match=message):
        settings.load_settings("laptop", overrides)


def test_seeds_apply_to_both_tasks_or_to_one():
    both_tasks = settings.load_settings("laptop", {"seeds": [3, 4]})
    assert both_tasks.reading.seeds == both_tasks.cloze.seeds == (3, 4)
    cloze_only = settings.load_settings("paper", {"cloze.seeds": 7})
    assert (cloze_only.reading.seeds, cloze_only.cloze.seeds) == ((0, 1, 2), (7,))


@pytest.mark.parametrize(
    ("overrides", "expected_epochs", "expected_curriculum_epochs"),
    [
        ({}, 1, 8),
        ({"epochs": 1}, 1, 1),
        ({"reading": {"epochs": 2}}, 2, 2),
        ({"cloze.epochs": 2}, 1, 8),
        ({"reading.curriculum_epochs": 9, "epochs": 2}, 2, 9),
    ],
)
def test_override_also_applies_to_curricula(overrides, expected_epochs, expected_curriculum_epochs):
    reading = settings.load_settings("laptop", overrides).reading
    assert reading.epochs == expected_epochs
    assert reading.with_curriculum_protocol().epochs == expected_curriculum_epochs


def write_profile(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, "utf-8")
    return path


def get_epochs(loaded):
    return loaded.reading.epochs, loaded.cloze.epochs


@pytest.mark.parametrize(
    "overrides",
    [{"epochs": 2, "reading.epochs": 5}, {"reading.epochs": 5, "epochs": 2}, {"reading": {"epochs": 5}, "epochs": 2}],
)
def test_dotted_name_takes_precedence_within_a_layer(overrides):
    assert get_epochs(settings.load_settings("demo", overrides)) == (5, 2)


def test_later_layer_takes_precedence_even_by_bare_name(tmp_path):
    path = write_profile(tmp_path / "custom.yaml", "profile: demo\nreading: {epochs: 3, cycles: 2}\n")
    loaded = settings.load_settings(path, {"cloze.epochs": 4}, {"epochs": 5})
    assert loaded.get_overrides() == {"reading.epochs": 5, "cloze.epochs": 5, "reading.cycles": 2}


def test_profile_in_a_layer_loads_that_profile():
    assert settings.load_settings("laptop", {"profile": "paper"}) == settings.load_settings("paper")


def test_explicit_values_include_those_equal_to_the_profile(tmp_path):
    path = write_profile(tmp_path / "custom.yaml", "curriculum_epochs: 9\ncloze: {max_length: 54}\n")
    loaded = settings.load_settings(path, {"reading.epochs": 1})
    assert loaded.get_explicit_values() == {"reading.epochs": 1, "cloze.max_length": 54}
    assert settings.load_settings("laptop").get_explicit_values() == {}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"epochs": "1e9"}, "`reading.epochs` cannot be '1e9': it should be at most 1,000"),
        ({"second_learning_rate": 2e5}, "`cloze.second_learning_rate` cannot be 200000.0"),
        ({"searched_learning_rates": [1e-4, 1e4]}, "at most 1"),
        ({"control_questions": 10**9}, "at most 10,000,000"),
        ({"epochs": 2, "reading.epochs": 3, "cloze.epochs": 3}, "`epochs` = 2 would have no effect"),
        ({"reading.epochs": 2, "reading": {"epochs": 3}}, "`reading.epochs` is given twice: 2 and 3"),
        ({"reading": 3}, "Section `reading` cannot be 3"),
        ({"lr": 0.1}, "Did you mean `learning_rate`"),
    ],
)
def test_absurd_or_conflicting_setting_is_rejected(overrides, message):
    with pytest.raises(InputError, match=message):
        settings.load_settings("laptop", overrides)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cloze:\n  clip: 2\nseeds: 1\ncloze:\n  dropout: 0.2\n", "`cloze` is given twice, on lines 1 and 4"),
        ("cloze:\n  clip: 2\n  clip: 3\n", "`clip` is given twice, on lines 2 and 3"),
        ("epochs: 1:30\n", "cannot be '1:30'"),
    ],
)
def test_ambiguous_profile_file_is_rejected(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        settings.load_settings(write_profile(tmp_path / "custom.yaml", text))


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("cloze.checkpoint", "models/run #3", "models/run #3"),
        ("cloze.checkpoint", "2026", "2026"),
        ("cloze.checkpoint", "[old] bert: v2", "[old] bert: v2"),
        ("cloze.layers", "None", None),
        ("cloze.smsa", "off", "off"),
        ("cloze.definitions", "off", False),
        ("cloze.seeds", "[010, 2]", [10, 2]),
        ("cloze.dictionary", "~/idioms.csv", "/home/user/idioms.csv"),
        ("pretraining.corpus", "~/texts.txt", "/home/user/texts.txt"),
    ],
)
def test_command_line_value_is_parsed_for_its_setting(monkeypatch, name, text, expected):
    monkeypatch.setenv("HOME", "/home/user")
    assert load_cli_settings("demo", [f"{name}={text}"]).get_explicit_values() == {name: expected}


def test_repeated_section_option_keeps_both_settings():
    loaded = load_cli_settings("demo", ["reading={cycles: 2}", "reading={blocks: 3}"])
    assert loaded.get_overrides() == {"reading.blocks": 3, "reading.cycles": 2}


def test_home_directory_is_expanded_in_command_arguments(run_command, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    assert run_command("init", "~/course").returncode == 0
    assert settings.load_settings("~/course/params/demo.yaml").profile == "demo"


@pytest.mark.parametrize("working_directory", ["course", "course/notebooks"])
def test_edits_to_initialized_profiles_take_effect(run_command, tmp_path, monkeypatch, working_directory):
    run_command("init", tmp_path / "course")
    monkeypatch.chdir(tmp_path / working_directory)
    assert settings.load_settings("laptop").get_explicit_values() == {}
    for name, old, new in [("laptop", "max_length: 128", "max_length: 96"), ("paper", "cycles: 1", "cycles: 3")]:
        path = tmp_path / "course" / "params" / f"{name}.yaml"
        path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")
    loaded = settings.load_settings("laptop")
    assert loaded.get_overrides() == loaded.get_explicit_values() == {"reading.max_length": 96, "reading.cycles": 3}


def test_unrelated_params_directory_is_ignored(tmp_path, monkeypatch):
    write_profile(tmp_path / "params" / "demo.yaml", "optimizer: sgd\n")
    monkeypatch.chdir(tmp_path)
    assert settings.load_settings("demo").get_overrides() == {}


def test_setting_that_local_profiles_lack_keeps_the_packaged_value(tmp_path, monkeypatch):
    expected = settings.load_settings("laptop")
    (tmp_path / "params").mkdir()
    for name in ("paper", "laptop"):
        lines = (Path(__file__).parent.parent / "params" / f"{name}.yaml").read_text("utf-8").splitlines()
        content = "\n".join(line for line in lines if "idiom_tokens:" not in line)
        (tmp_path / "params" / f"{name}.yaml").write_text(content, "utf-8")
    monkeypatch.chdir(tmp_path)
    assert settings.load_settings("laptop") == expected
