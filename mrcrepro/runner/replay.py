"""The start of a training run, repeated for verification: its digests, its step count and its first losses."""

from dataclasses import dataclass

from mrcrepro.config.specs import FineTuneSpec, PretrainSpec
from mrcrepro.data import datasets
from mrcrepro.runner.digests import compute_digests
from mrcrepro.runner.store import ResultStore
from mrcrepro.runner.training_runs import prepare_training
from mrcrepro.training.prototypes import prepare_prototypes
from mrcrepro.training.trainer import Trainer


@dataclass(frozen=True)
class Replay:
    """What this version of the code computes for a spec. `num_steps` is the length of the complete schedule."""

    digests: dict[str, str]
    num_steps: int
    losses: list[float]


def replay_run(spec: FineTuneSpec | PretrainSpec, store: ResultStore, step_count: int) -> Replay:
    """Compute the digests of `spec`, and train its first `step_count` steps. With 0 steps, no weights are loaded."""
    objective, schedule = prepare_training(spec, store, with_weights=step_count > 0)
    splits = datasets.load(spec.data)
    digests = compute_digests(objective, schedule, splits)
    losses = []
    if step_count:
        trainer = Trainer(objective, spec.recipe, len(schedule.batches), seed=spec.seed)
        prepare_prototypes(trainer, splits["train"], schedule, splits["train"])
        for step, batch in enumerate(schedule.batches[:step_count]):
            losses.append(trainer.train_step(batch.tolist(), step).loss.item())
    return Replay(digests, len(schedule.batches), losses)
