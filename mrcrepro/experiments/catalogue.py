"""The studies of each notebook. The notebooks and the commands `plan`, `compute` and `verify` all read them here."""

import runpy
from collections.abc import Callable, Iterable
from pathlib import Path

from mrcrepro.config.settings import Settings
from mrcrepro.errors import InputError
from mrcrepro.experiments import idm, own, own_method, saccl
from mrcrepro.experiments.study import Study, build_layout_study, deduplicate_studies


def claim_studies(settings: Settings) -> dict[str, Study]:
    """Return the studies that the scorecard's claims are evaluated on, by the name that the claims use."""
    return {
        "truncations": saccl.truncations(settings),
        "curricula": saccl.curricula(settings),
        "block counts": saccl.block_counts(settings),
        "models": idm.models(settings),
        "strides": idm.strides(settings),
        # No claim is a contrast within this study, but the manipulation check of pre-training reads it.
        "retrofit": idm.retrofit(settings),
        "reading layouts": build_layout_study(settings.reading),
        "cloze layouts": build_layout_study(settings.cloze),
    }


def _build_with_control(settings: Settings, build_study: Callable[[Settings], Study]) -> list[Study]:
    """Return the survey and the study on the configured data, and then both on the synthetic positive control."""
    control = saccl.control(settings)
    return [saccl.survey(settings), build_study(settings), saccl.survey(control), build_study(control)]


NOTEBOOKS: dict[str, Callable[[Settings], list[Study]]] = {
    "00_start": lambda settings: [],
    "01_data_analysis": lambda settings: [saccl.survey(settings), idm.survey(settings, count_distractors=True)],
    "02_truncation": lambda settings: _build_with_control(settings, saccl.truncations),
    "03_difficulty": lambda settings: _build_with_control(settings, saccl.teachers),
    "04_scl_vs_cts": lambda settings: [
        saccl.curricula(settings),
        saccl.other_encoders(settings),
        saccl.block_counts(settings),
        saccl.question_types(settings),
        saccl.curriculum_controls(settings),
        saccl.learning_rates(settings),
    ],
    "05_idm_pretraining": lambda settings: [
        idm.pretrainings(settings),
        idm.retrofit(settings),
        idm.maskings(settings),
        idm.build_base_readings(settings),
    ],
    "06_mgia_stride": lambda settings: [idm.strides(settings), idm.build_mgia_readings(settings)],
    "07_ablations": lambda settings: [
        idm.survey(settings),
        idm.models(settings),
        idm.build_prototypes_study(settings),
        idm.retrofit(settings),
    ],
    "08_scorecard": lambda settings: [saccl.survey(settings), *claim_studies(settings).values()],
    "09_your_own_data": lambda settings: own.build_studies(settings, own.build_example_config(settings)),
    "10_your_own_method": own_method.build_studies,
}


def resolve_notebook_name(name: str) -> str:
    """Return the full name for `4`, `04`, `04_scl_vs_cts` or `notebooks/04_scl_vs_cts.ipynb`."""
    stem = name.replace("\\", "/").rpartition("/")[2].removesuffix(".ipynb")
    for notebook in NOTEBOOKS:
        if stem == notebook or stem.zfill(2) == notebook[:2]:
            return notebook
    raise InputError(f"There is no notebook {name!r}. Choose from: {', '.join(NOTEBOOKS)}.")


def build_notebook_studies(settings: Settings, notebook: str) -> list[Study]:
    """Return the studies of `notebook`, in the order in which it unpacks them."""
    return NOTEBOOKS[resolve_notebook_name(notebook)](settings)


def load_study_file(settings: Settings, path: Path) -> list[Study]:
    """Run a user's Python file, and return the studies of its function `build_studies(settings)`."""
    if not path.is_file():
        raise InputError(f"The study file {path} does not exist.")
    build_studies = runpy.run_path(str(path)).get("build_studies")
    studies = build_studies(settings) if callable(build_studies) else None
    if not isinstance(studies, list) or not all(isinstance(study, Study) for study in studies):
        raise InputError(f"{path} must define `build_studies(settings)`, which returns a list of `Study` objects.")
    return studies


def get_studies(settings: Settings, notebooks: Iterable[str] = ()) -> list[Study]:
    """Return the distinct studies of `notebooks`, or of all notebooks if it is empty."""
    names = list(notebooks) or NOTEBOOKS
    return deduplicate_studies([study for name in names for study in build_notebook_studies(settings, name)])
