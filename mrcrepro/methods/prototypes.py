"""Idiom prototypes, which are not part of either paper: an idiom's contexts in training, and its definition.

All vectors come from the pre-trained encoder, and have shape (hidden_size,) unless a shape is given.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import save

Vector = NDArray[np.float32]
_TABLE_NAMES = ("means", "context_sums", "definitions")


def normalize(vectors: Vector, min_norm: float = 1e-6) -> Vector:
    """Divide `vectors` by their norm along the last axis, or by `min_norm` if that is larger."""
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min_norm)


@dataclass
class Prototypes:
    """The vectors that a blank's context is compared with.

    Attributes:
        means: The mean "context", "candidate" and "definition". Without centering, all of BERT's vectors are similar.
        context_sums: For each answer in training, the sum of the centered unit vectors of its contexts.
        definitions: For each idiom, the vector of its definition, which is not centered.
    """

    means: dict[str, Vector] = field(default_factory=dict)
    context_sums: dict[str, Vector] = field(default_factory=dict)
    definitions: dict[str, Vector] = field(default_factory=dict)

    def center(self, vectors: Vector, mean_name: str) -> Vector:
        """Subtract the mean `mean_name` from `vectors`, if it has been computed, and return unit vectors."""
        return normalize(vectors - self.means.get(mean_name, 0))

    def compute_similarities(self, context: Vector, options: Sequence[str], excluded_answer: int | None) -> Vector:
        """Return (num_options, 2): the cosines of `context` with each option's contexts and with its definition.

        A cosine is 0 if the option has no such vector. For a training question, `excluded_answer` is the index of the
        option whose sum contains `context`, which is subtracted so that the cosine does not reveal the answer.
        """
        similarities = np.zeros((len(options), 2), np.float32)
        for index, option in enumerate(options):
            if option in self.context_sums:
                is_excluded = excluded_answer is not None and option == options[excluded_answer]
                context_sum = self.context_sums[option] - context * is_excluded
                # An emptied sum holds only rounding errors, which must not be scaled up.
                similarities[index, 0] = normalize(context_sum, min_norm=1) @ context
            if option in self.definitions:
                similarities[index, 1] = self.center(self.definitions[option], "definition") @ context
        return similarities

    def save(self, path: Path) -> None:
        """Write a safetensors file with a matrix for each attribute, and the rows' keys in its metadata."""
        tables = {name: getattr(self, name) for name in _TABLE_NAMES}
        matrices = {name: np.array(list(table.values()), np.float32) for name, table in tables.items()}
        path.write_bytes(save(matrices, {name: json.dumps(list(table)) for name, table in tables.items()}))

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the file that `save` wrote."""
        with safe_open(path, "np") as file:
            keys = {name: json.loads(file.metadata()[name]) for name in _TABLE_NAMES}
            return cls(*(dict(zip(keys[name], file.get_tensor(name), strict=True)) for name in _TABLE_NAMES))
