"""A phase of a shipped recipe, set up on random data and weights."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np

from hast_jax.core import parallel
from hast_jax.data.batch import Batch
from hast_jax.data.preparation import prepare_for_training
from hast_jax.data.settings import DataSettings
from hast_jax.data.split import Split, training_tokenizer
from hast_jax.models.network import Network, Params
from hast_jax.models.text.pretrained import PretrainedText
from hast_jax.models.transformer.layers import Architecture
from hast_jax.recipes.assembly import build_model, published_tokenizer
from hast_jax.recipes.loading import load_settings
from hast_jax.recipes.settings import Settings
from hast_jax.runs.checkpoints import TrainState
from hast_jax.selfcheck.random_bert import SMALL, write_random_bert
from hast_jax.text.tokenizer import SPECIAL_WORDS, Tokenizer
from hast_jax.training.initialization import weight_shapes
from hast_jax.training.phases import Phase, plan_phases
from hast_jax.training.steps import StepInputs, fresh_state, make_train_step

WORDS = 11_000  # VisDial v1.0 has about this many.
_DIALOGS = 256


@dataclasses.dataclass(frozen=True)
class Trial:
    settings: Settings
    phase: Phase

    @functools.cached_property
    def model(self) -> Network:
        return build_model(self.settings, self.phase.split.tokenizer)

    @functools.cached_property
    def params(self) -> Params:
        """Returns weights of which none is 0 or 1, where a wrong use of it would not show."""
        # The shapes of narrow steps are the same, and quicker to trace.
        narrow = self._with(step_shape="narrow")
        shapes = weight_shapes(narrow.model, self.phase.split)
        rng = np.random.default_rng(0)

        def drawn(like: Any) -> np.ndarray:
            deviation = np.float32(min((*like.shape[:1], self.settings.model.hidden_size)) ** -0.5)
            return np.asarray(deviation * rng.standard_normal(like.shape, np.float32))

        params = jax.tree.map(drawn, shapes)
        if isinstance(text := self.model.text, PretrainedText):
            params[text.weights_name] = text.published_weights()
        return params

    @functools.cached_property
    def step(self) -> parallel.MappedUpdate:
        return make_train_step(self.model, self.phase.objective, self.phase.optimizer)

    def first_arguments(self) -> tuple[TrainState, StepInputs, Batch]:
        """Returns the arguments of the first call of `step`."""
        one_step = dataclasses.replace(self.phase, steps=1)
        [(_, batch)] = one_step.batches(self.settings, self.model)
        state = fresh_state(self.params, self.phase.optimizer)
        return parallel.replicate(state), StepInputs.of(0, 1, 1e-3), batch

    def with_model(self, **changes: Any) -> Trial:
        """Returns the same trial with other model settings, which must not change the weights."""
        changed = self._with(**changes)
        vars(changed)["params"] = self.params
        return changed

    def _with(self, **changes: Any) -> Trial:
        model = dataclasses.replace(self.settings.model, **changes)
        return Trial(dataclasses.replace(self.settings, model=model), self.phase)


class Trials:
    """Makes trials, and keeps their data in `folder`. A pretrained model has the sizes `bert`."""

    def __init__(self, folder: Path, bert: Architecture = SMALL) -> None:
        self._source, self._prepared = folder / "source", folder / "prepared"
        self._bert, self._bert_sizes = folder / "bert", bert
        self._split = functools.cache(_train_split)

    def of(self, recipe: str, *overrides: str, phase: str = "") -> Trial:
        """Returns that phase, or else the last, of `recipe`, which may end in `KEY=VALUE`."""
        config, *own = recipe.split()
        shipped = load_settings(config)
        source = shipped.task.random_data(self._source, _DIALOGS, WORDS)
        if shipped.model.pretrained:
            write_random_bert(self._bert, WORDS, self._bert_sizes)
            own.insert(0, f"model.pretrained={self._bert}")
        changes = *own, *overrides, f"data.{source}", f"data.data_dir={self._prepared}"
        settings = load_settings(config, [f"--config.{change}" for change in changes])
        split = self._split(settings.data, published_tokenizer(settings))
        phases = {
            planned.name: planned for planned in plan_phases(settings, split) if planned.steps
        }
        return Trial(settings, phases[phase or list(phases)[-1]])


def _train_split(settings: DataSettings, published: Tokenizer | None) -> Split:
    prepared = prepare_for_training(settings)
    if published:
        return settings.open_split(prepared["train"], published)
    # So few dialogs say too few words, and unknown ones would make answers alike.
    words = training_tokenizer(prepared, settings).words[len(SPECIAL_WORDS) :]
    counts = dict.fromkeys([*words, *(f"w{word}" for word in range(1, WORDS))], 1)
    return settings.open_split(prepared["train"], Tokenizer.from_counts(counts, 1))
