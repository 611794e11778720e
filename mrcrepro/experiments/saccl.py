"""The studies of SACCL, built from a profile's `reading` settings."""

from typing import get_args

from mrcrepro.config.sections import ReadingSettings
from mrcrepro.config.settings import Settings
from mrcrepro.config.specs import (
    AccuracyByTypeSpec,
    CurriculumConfig,
    CurriculumOrder,
    FineTuneSpec,
    TeacherBlockConfig,
    Truncation,
)
from mrcrepro.experiments.study import NotRun, Study, build_dataset_config, build_finetune_spec, build_stats_study

CURRICULUM_ORDERS: dict[str, CurriculumOrder] = {
    "SCL": "scl",
    "CTS": "cts",
    "random buckets": "random_buckets",
    "hard to easy": "hard_to_easy",
    "short to long": "short_to_long",
}
# The arms that the paper reports.
PAPER_ARMS = ("baseline", "SCL", "CTS")


def build_baseline_spec(reading: ReadingSettings, seed: int, checkpoint: str | None = None) -> FineTuneSpec:
    """Return the run that trains in random order, from `checkpoint` if it is given."""
    return build_finetune_spec(reading, build_dataset_config(reading), seed, checkpoint)


def build_teacher_specs(baseline: FineTuneSpec, reading: ReadingSettings) -> tuple[FineTuneSpec, ...]:
    """Return one copy of `baseline` per block of the training split. Teachers keep their last weights."""
    recipe = baseline.recipe.replace(evaluations=0, patience=None)
    blocks = [
        TeacherBlockConfig(index=index, count=reading.blocks, by=reading.blocks_by) for index in range(reading.blocks)
    ]
    return tuple(baseline.replace(block=block, recipe=recipe) for block in blocks)


def build_teacher_arms(baseline: FineTuneSpec, reading: ReadingSettings) -> dict[str, FineTuneSpec]:
    """Return the teachers of `baseline` by arm name."""
    teacher_specs = build_teacher_specs(baseline, reading)
    return {f"teacher {index + 1}": spec for index, spec in enumerate(teacher_specs)}


def with_curriculum(baseline: FineTuneSpec, order: CurriculumOrder, reading: ReadingSettings) -> FineTuneSpec:
    """Return a copy of `baseline` that reads its examples in curriculum `order`."""
    curriculum = CurriculumConfig.from_config(reading, order=order, teachers=build_teacher_specs(baseline, reading))
    if order != "cts":
        # Only CTS has cycles, so these settings must not change the other orders' keys.
        curriculum = curriculum.replace(cycles=None, way_back=None)
    return baseline.replace(curriculum=curriculum)


def build_curriculum_arms(baseline: FineTuneSpec, reading: ReadingSettings) -> dict[str, FineTuneSpec]:
    """Return `baseline` and its copy for each of CURRICULUM_ORDERS, by arm name."""
    curriculum_arms = {arm: with_curriculum(baseline, order, reading) for arm, order in CURRICULUM_ORDERS.items()}
    return {"baseline": baseline} | curriculum_arms


def control(settings: Settings) -> Settings:
    """Return the settings of the positive control: synthetic questions with known difficulty and evidence."""
    reading = settings.reading
    reading = reading.replace(data="synthetic", questions=reading.control_questions, max_length=reading.control_length)
    return settings.replace(reading=reading)


def survey(settings: Settings) -> Study:
    """Return the study that computes the reading data set's statistics."""
    return build_stats_study(settings.reading)


def truncations(settings: Settings) -> Study:
    """Return the study of the baseline under each truncation strategy."""
    reading = settings.reading

    def build_arms(seed: int) -> dict[str, FineTuneSpec]:
        return {name: build_baseline_spec(reading.replace(truncation=name), seed) for name in get_args(Truncation)}

    return Study.from_grid(f"{reading.data} truncation", reading.seeds, build_arms)


def teachers(settings: Settings) -> Study:
    """Return the study of cross review, with one arm per teacher."""
    reading = settings.reading

    def build_arms(seed: int) -> dict[str, FineTuneSpec]:
        return build_teacher_arms(build_baseline_spec(reading, seed), reading)

    return Study.from_grid(f"{reading.data} cross review", reading.seeds, build_arms)


def curricula(settings: Settings) -> Study:
    """Return the study of SACCL's primary claims: the baseline, SCL, CTS and random buckets, at equal steps."""
    reading = settings.reading.with_curriculum_protocol()

    def build_arms(seed: int) -> dict[str, FineTuneSpec | NotRun]:
        arms = build_curriculum_arms(build_baseline_spec(reading, seed), reading)
        control = arms["random buckets"] if reading.random_buckets else NotRun("the setting random_buckets is false")
        return {**{arm: arms[arm] for arm in PAPER_ARMS}, "random buckets": control}

    return Study.from_grid("curricula", reading.seeds, build_arms)


def curriculum_controls(settings: Settings) -> Study:
    """Return the study of the baseline and all five orders, without the `curriculum_` settings."""
    reading = settings.reading

    def build_arms(seed: int) -> dict[str, FineTuneSpec]:
        return build_curriculum_arms(build_baseline_spec(reading, seed), reading)

    return Study.from_grid("curriculum controls", reading.seeds, build_arms)


def learning_rates(settings: Settings) -> Study:
    """Return the study of the baseline of `curricula` at each searched learning rate, for selection on dev."""
    reading = settings.reading.with_curriculum_protocol()
    candidates = sorted({reading.learning_rate, *reading.searched_learning_rates})

    def build_arms(seed: int) -> dict[str, FineTuneSpec]:
        return {
            f"{learning_rate:.1e}": build_baseline_spec(reading.replace(learning_rate=learning_rate), seed)
            for learning_rate in candidates
        }

    return Study.from_grid("learning rates", reading.seeds[:1], build_arms)


def other_encoders(settings: Settings) -> Study:
    """Return the study of the RoBERTa and ALBERT rows of Table 3."""
    reading = settings.reading.with_curriculum_protocol()
    checkpoints = {"RoBERTa": reading.roberta_checkpoint, "ALBERT": reading.albert_checkpoint}

    def build_arms(seed: int) -> dict[str, FineTuneSpec | NotRun]:
        arms: dict[str, FineTuneSpec | NotRun] = {}
        for encoder_name, checkpoint in checkpoints.items():
            encoder_arms = build_curriculum_arms(build_baseline_spec(reading, seed, checkpoint), reading)
            not_run = NotRun(f"the profile names no {encoder_name} checkpoint")
            for arm in PAPER_ARMS:
                arms[f"{encoder_name} {arm}"] = encoder_arms[arm] if checkpoint else not_run
        return arms

    return Study.from_grid("other encoders", reading.seeds, build_arms)


def block_counts(settings: Settings) -> Study:
    """Return the study of CTS with each number of blocks, on the first seed."""
    reading = settings.reading
    counts = sorted({reading.blocks, *reading.other_blocks})

    def build_arms(seed: int) -> dict[str, FineTuneSpec]:
        baseline = build_baseline_spec(reading, seed)
        return {f"{count} blocks": with_curriculum(baseline, "cts", reading.replace(blocks=count)) for count in counts}

    return Study.from_grid("block counts", reading.seeds[:1], build_arms)


def question_types(settings: Settings) -> Study:
    """Return the study that counts the correct answers of the baseline, SCL and CTS by C3 question type."""
    reading = settings.reading.with_curriculum_protocol()

    def build_arms(seed: int) -> dict[str, AccuracyByTypeSpec | NotRun]:
        if reading.data != "c3":
            return dict.fromkeys(PAPER_ARMS, NotRun("only C3 has question types"))
        arms = build_curriculum_arms(build_baseline_spec(reading, seed), reading)
        return {arm: AccuracyByTypeSpec(data=arms[arm].data, run=arms[arm]) for arm in PAPER_ARMS}

    return Study.from_grid("question types", reading.seeds, build_arms)
