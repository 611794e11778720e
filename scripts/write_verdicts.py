"""Write the forest plot and the generated blocks of the README and docs/results.md from the shipped results."""

import re
import tempfile
from collections import Counter
from pathlib import Path

from mrcrepro.config import settings
from mrcrepro.config.settings import Settings
from mrcrepro.experiments import catalogue, idm, saccl
from mrcrepro.report import claims, plots, summary, tables
from mrcrepro.report.claims import ClaimResult, Verdict
from mrcrepro.report.export import ReportTable
from mrcrepro.report.results import StudyResults
from mrcrepro.runner import store
from mrcrepro.runner.store import ResultStore
from mrcrepro.utils import paths

ROOT = Path(__file__).parent.parent
MACHINE_FORMAT = "{name}, {threads} thread(s), {precision}; torch {torch}, transformers {transformers}"


def load_studies(profile: Settings, result_store: ResultStore) -> dict[str, StudyResults]:
    """Return the stored results of every study that the documents show."""
    studies = catalogue.claim_studies(profile) | {
        "maskings": idm.maskings(profile),
        "prototypes": idm.build_prototypes_study(profile),
        "controls": saccl.curriculum_controls(profile),
        "learning rates": saccl.learning_rates(profile),
    }
    return {name: StudyResults.from_store(study, profile, result_store) for name, study in studies.items()}


def build_machine_table() -> ReportTable:
    """Return the number of shipped runs and their wall time, by hardware and library versions."""
    run_counts = Counter[str]()
    seconds = Counter[str]()
    for result in filter(None, map(store.read_result, sorted(paths.SHIPPED_DIRECTORY.iterdir()))):
        if hardware := result.record.get("hardware"):
            machine = MACHINE_FORMAT.format(**hardware, **result.record["versions"])
            run_counts[machine] += 1
            seconds[machine] += result.record["seconds"]
    rows = {machine: {"runs": count, "hours": seconds[machine] / 3600} for machine, count in run_counts.items()}
    return ReportTable.from_rows(rows, "Hours are the sum of the runs' wall times.")


def build_blocks(studies: dict[str, StudyResults], claim_results: list[ClaimResult]) -> dict[str, dict[str, str]]:
    """Return the Markdown of each generated block, by file name and marker name."""
    verdicts = summary.describe_verdicts(claim_results)
    summary_table = summary.build_summary_table(claim_results)
    exploratory = [result for result in claim_results if not result.claim.is_primary]
    exploratory_table = claims.scorecard([result for result in exploratory if result.verdict != Verdict.NOT_RUN])
    not_run = {
        result.claim.text: {"reason": result.estimate.reason}
        for result in claim_results
        if result.verdict == Verdict.NOT_RUN
    }
    paper_curricula = claims.load_paper_curricula(studies["curricula"].store)
    exploratory_columns = [column for column in exploratory_table.frame if column != "role"]
    documents = {
        "README.md": {"summary": [summary.build_headline_table(claim_results)]},
        "docs/results.md": {
            "summary": [verdicts, summary_table],
            "checks": [summary.build_checks_table(claim_results)],
            "secondary": [summary.build_secondary_table(claim_results)],
            "exploratory": [exploratory_table.only(*exploratory_columns)],
            "not run": [ReportTable.from_rows(not_run)],
            "paper scale": [
                summary.describe_table_3_gap(paper_curricula),
                tables.compare_with_table_3(paper_curricula),
            ],
            "curricula": [
                summary.describe_schedules(studies["curricula"]),
                tables.accuracies(studies["curricula"], "baseline"),
            ],
            "learning rates": [
                summary.describe_learning_rate(studies["learning rates"]),
                tables.accuracies(studies["learning rates"], split="dev"),
            ],
            "controls": [
                summary.describe_schedules(studies["controls"]),
                tables.accuracies(studies["controls"], "baseline"),
            ],
            "truncations": [tables.accuracies(studies["truncations"], "head")],
            "layouts": [tables.accuracies(studies["reading layouts"], "paper")],
            "models": [tables.accuracies(studies["models"], "BERT")],
            "prototypes": [tables.accuracies(studies["prototypes"], "BERT")],
            "maskings": [tables.accuracies(studies["maskings"], "no pre-training", comparisons=6)],
            "cloze layouts": [tables.accuracies(studies["cloze layouts"], "paper")],
            "machines": [build_machine_table()],
        },
    }
    return {
        file_name: {marker: "\n\n".join(map(_format_markdown, parts)) for marker, parts in blocks.items()}
        for file_name, blocks in documents.items()
    }


def fill_blocks(text: str, blocks: dict[str, str]) -> str:
    """Replace what stands between each `<!-- marker -->` of `blocks` and the next `<!-- end -->`."""
    for marker, markdown in blocks.items():
        before, _, after = re.split(rf"(?s)(?<=<!-- {marker} -->\n)(.*?)(?=<!-- end -->)", text, maxsplit=1)
        text = f"{before}\n{markdown}\n\n{after}"
    return text


def render_documents(profile: Settings, result_store: ResultStore) -> tuple[dict[str, str], list[ClaimResult]]:
    """Return the up-to-date text of each document by file name, and the claims' results."""
    studies = load_studies(profile, result_store)
    claim_results = claims.add_paper_scale(claims.judge(studies))
    documents = {
        file_name: fill_blocks((ROOT / file_name).read_text("utf-8"), blocks)
        for file_name, blocks in build_blocks(studies, claim_results).items()
    }
    return documents, claim_results


def _format_markdown(part: ReportTable | str) -> str:
    return part.to_markdown().strip() if isinstance(part, ReportTable) else part


def main() -> None:
    # A store with an empty directory holds the shipped results only.
    with tempfile.TemporaryDirectory() as empty_directory:
        documents, claim_results = render_documents(
            settings.load_settings("laptop"), ResultStore(Path(empty_directory))
        )
        (ROOT / "docs" / "forest.png").write_bytes(plots.forest(claim_results).to_png())
    for file_name, text in documents.items():
        (ROOT / file_name).write_text(text, "utf-8")


if __name__ == "__main__":
    main()
