"""The saved notebooks, and their execution through papermill and nbval."""

import ast
import json
import re
import subprocess
import sys

import nbformat
import papermill
import pytest
from latex2mathml.converter import convert

from mrcrepro import notebook
from mrcrepro.errors import InputError
from mrcrepro.experiments import catalogue
from mrcrepro.utils import paths

MAX_CELL_LINES = 25
NOTEBOOK_PATHS = sorted(paths.get_resource_directory("notebooks").glob("*.ipynb"))
parametrize_notebooks = pytest.mark.parametrize("path", NOTEBOOK_PATHS, ids=lambda path: path.stem)


def read_code_cells(path):
    return [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]


def test_catalogue_lists_every_notebook():
    assert [path.stem for path in NOTEBOOK_PATHS] == list(catalogue.NOTEBOOKS)


@pytest.mark.parametrize("path", [*NOTEBOOK_PATHS[1:9], *NOTEBOOK_PATHS[10:]], ids=lambda path: path.stem)
def test_notebook_takes_its_studies_from_catalogue(path):
    """Notebook 00 loads no result, and the studies of notebook 09 depend on the user's files."""
    source = "\n".join(cell.source for cell in read_code_cells(path))
    assert f'catalogue.build_notebook_studies(kit.settings, "{path.stem}")' in source


@parametrize_notebooks
def test_notebook_is_saved_after_sequential_execution(path):
    """nbval skips a cell without an execution count. Warnings, such as for a missing glyph, appear on stderr."""
    cells = read_code_cells(path)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell.outputs]
    assert not [output for output in outputs if output.output_type == "error" or output.get("name") == "stderr"]
    assert nbformat.read(path, 4).metadata.kernelspec.name == "python3"


@parametrize_notebooks
def test_no_cell_exceeds_max_line_count(path):
    line_counts = {cell.id: len(cell.source.splitlines()) for cell in nbformat.read(path, 4).cells}
    assert {cell_id: count for cell_id, count in line_counts.items() if count > MAX_CELL_LINES} == {}


@parametrize_notebooks
def test_every_latex_command_has_a_mathml_form(path):
    """The site and the reports render MathML, in which latex2mathml leaves an unknown command as text."""
    markdown = "\n".join(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "markdown")
    equations = re.findall(r"\$+([^$]+)\$+", markdown)
    assert [equation for equation in equations if "\\" in convert(equation)] == []


@parametrize_notebooks
def test_notebook_has_required_sections(path):
    assert path.stat().st_size < 600_000
    first_cell, *middle_cells, last_cell = nbformat.read(path, 4).cells
    assert all(part in first_cell.source for part in ("?**", "**Goals.**", "**Cost.**"))
    if any("findings.add(" in cell.source for cell in middle_cells):
        assert middle_cells[-2].source.startswith("## Takeaways")
        assert middle_cells[-1].source == "findings"
    else:
        assert "## Takeaways" in last_cell.source
    next_path = NOTEBOOK_PATHS[(NOTEBOOK_PATHS.index(path) + 1) % len(NOTEBOOK_PATHS)]
    assert f"]({next_path.name})" in last_cell.source


@parametrize_notebooks
def test_parameters_are_literals_that_papermill_detects(path):
    assignments = ast.parse(read_code_cells(path)[0].source).body
    assert [node.targets[0].id for node in assignments] == list(papermill.inspect_notebook(path))
    assert all(isinstance(node.value, ast.Constant) for node in assignments)


def test_changed_output_fails_nbval(tmp_path):
    notebook_json = NOTEBOOK_PATHS[1].read_text("utf-8")
    assert "11869" in notebook_json
    (tmp_path / "changed.ipynb").write_text(notebook_json.replace("11869", "11868", 2), "utf-8")
    completed = subprocess.run([sys.executable, "-m", "pytest", "--nbval", "-q"], cwd=tmp_path, capture_output=True)
    assert b"\n1 failed, " in completed.stdout


def test_run_trains_through_papermill_and_writes_a_report(run_command, profile_file, store, tmp_path):
    completed = run_command("run", "9", "--profile", profile_file, "-p", "try_it", "true", "--out", tmp_path / "report")
    assert completed.returncode == 0, completed.stderr
    assert len(list(store.results_directory.iterdir())) == 12
    assert "09_your_own_data.html" in (tmp_path / "report" / "index.html").read_text("utf-8")
    page = tmp_path / "report" / "09_your_own_data.html"
    assert page.read_text("utf-8").count("data:image/png") == 3

    page.write_text("my notes")
    assert "has been edited" in run_command("run", "9", "--out", tmp_path / "report").stderr
    assert page.read_text() == "my notes"


def test_plain_papermill_rejects_misspelled_parameter(tmp_path):
    with pytest.raises(papermill.PapermillExecutionError, match="Unknown setting `epoch`"):
        papermill.execute_notebook(NOTEBOOK_PATHS[0], tmp_path / "out.ipynb", {"epoch": 2}, progress_bar=False)


def test_student_copy_runs_without_solutions(run_command, tmp_path):
    assert run_command("init", tmp_path / "class", "--students").returncode == 0
    copied_paths = sorted((tmp_path / "class" / "notebooks").iterdir())
    assert not [path for path in copied_paths if "SOLUTION" in path.read_text("utf-8")]
    assert run_command("run", copied_paths[1], "--out", tmp_path / "report").returncode == 0
    assert json.dumps(read_code_cells(tmp_path / "report" / copied_paths[1].name)).count("not solved yet") == 2


@pytest.mark.parametrize(("module", "name"), [("training.loop", "train"), ("methods.curricula", "stages_of")])
def test_show_source_of_released_name_gives_upgrade_step(module, name):
    with pytest.raises(InputError, match=f"mrcrepro.{module}.*`mrcrepro init`"):
        notebook.show_source(module, name)
