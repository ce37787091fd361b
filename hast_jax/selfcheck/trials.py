"""A phase of a shipped recipe, set up on random data and weights."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np

from hast_jax import step_shape
from hast_jax.core import parallel
from hast_jax.data.batch import Batch
from hast_jax.data.preparation import prepare_for_training
from hast_jax.data.split import Split, training_vocabulary
from hast_jax.data.synthetic import random_dialogs
from hast_jax.models.network import Network, Params
from hast_jax.recipes.loading import load_settings
from hast_jax.recipes.registry import build_model
from hast_jax.recipes.settings import DataSettings, Settings
from hast_jax.text.tokenizer import Vocabulary
from hast_jax.training.initialization import example_batch
from hast_jax.training.loop import phase_batches
from hast_jax.training.phases import Phase, plan_phases
from hast_jax.training.steps import StepInputs, TrainState, fresh_state, make_train_step

# VisDial v1.0 has about this many words, and the papers' features have this shape.
WORDS, REGIONS, FEATURE_WIDTH = 11_000, 36, 2048
_DIALOGS, _QUESTIONS, _ANSWERS = 256, 3000, 200_000


@dataclasses.dataclass(frozen=True)
class Trial:
    settings: Settings
    phase: Phase
    words: int

    @functools.cached_property
    def model(self) -> Network:
        return build_model(self.settings.model, self.words, self.settings.data.games)

    @functools.cached_property
    def params(self) -> Params:
        """Returns weights of which none is 0 or 1, where a wrong use of it would not show."""
        example = example_batch(self.model, self.phase.split)
        with step_shape.shaped("narrow"):  # The shapes are the same, and it is quicker to trace.
            shapes = jax.eval_shape(self.model.init, jax.random.key(0), example)["params"]
        rng = np.random.default_rng(0)

        def drawn(like: Any) -> np.ndarray:
            deviation = np.float32(min(like.shape[0], self.settings.model.hidden_size) ** -0.5)
            return deviation * rng.standard_normal(like.shape, np.float32)

        return jax.tree.map(drawn, shapes)

    @functools.cached_property
    def step(self) -> parallel.MappedUpdate:
        return make_train_step(self.model, self.phase.objective, self.settings.adam_beta2)

    def first_arguments(self) -> tuple[TrainState, StepInputs, Batch]:
        """Returns those of the first call of `step`."""
        one_step = dataclasses.replace(self.phase, steps=1)
        [(_, batch)] = phase_batches(self.settings, self.model, one_step)
        return parallel.replicate(fresh_state(self.params)), StepInputs.of(0, 1, 1e-3), batch

    def with_model(self, **changes: Any) -> Trial:
        """Returns the same trial with other model settings, which must not change the weights."""
        model = dataclasses.replace(self.settings.model, **changes)
        changed = dataclasses.replace(
            self, settings=dataclasses.replace(self.settings, model=model)
        )
        vars(changed)["params"] = self.params
        return changed


class Trials:
    """Makes trials, and keeps their data in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._source, self._prepared = folder / "source", folder / "prepared"
        self._source.mkdir()
        rng = np.random.default_rng(0)
        for split, count, answers in (("train", _DIALOGS, _ANSWERS), ("val", 1, 100)):
            path = self._source / f"visdial_1.0_{split}.json"
            random_dialogs.write_dialogs(path, count, _QUESTIONS, answers, WORDS, rng)
            shape = count, REGIONS, FEATURE_WIDTH
            random_dialogs.write_features(self._source / f"features_{split}.h5", shape, rng)
        self._split = functools.cache(_train_split)

    def of(self, recipe: str, *overrides: str, phase: str = "") -> Trial:
        """Returns that phase, or else the last, of `recipe`, which may end in `KEY=VALUE`."""
        config, *own = recipe.split()
        games = config.startswith("guesswhat")
        source = f"generated_dialogs={_DIALOGS}" if games else f"source_dir={self._source}"
        changes = *own, *overrides, f"data.{source}", f"data.data_dir={self._prepared}"
        settings = load_settings(config, [f"--config.{change}" for change in changes])
        split, words = self._split(settings.data)
        phases = {
            planned.name: planned for planned in plan_phases(settings, split) if planned.steps
        }
        return Trial(settings, phases[phase or list(phases)[-1]], words)


def _train_split(settings: DataSettings) -> tuple[Split, int]:
    """Returns the split and the size of its vocabulary."""
    prepared = prepare_for_training(settings)
    if settings.games:
        vocabulary = training_vocabulary(prepared, settings)
    else:  # So few dialogs say too few words, and unknown ones would make answers alike.
        vocabulary = Vocabulary.from_counts({f"w{word}": 1 for word in range(1, WORDS)}, 1)
    return Split(prepared["train"], vocabulary, settings), len(vocabulary)
