"""A recipe's data, model and loss, for a training loop of one's own."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from hast_jax.core.keys import require_one_of
from hast_jax.core.padding import NONE
from hast_jax.data.batch import Batch
from hast_jax.data.loader import Loader
from hast_jax.errors import UserError
from hast_jax.evaluation.overlap import Seen
from hast_jax.evaluation.predictor import predictor_of
from hast_jax.evaluation.scorecard import Scorecard
from hast_jax.evaluation.split_scorer import SplitScorer
from hast_jax.models.network import Params
from hast_jax.objectives.forward import StepKeys
from hast_jax.objectives.terms import round_losses
from hast_jax.recipes.assembly import build_model
from hast_jax.recipes.loading import Config, load_settings
from hast_jax.recipes.settings import PHASES
from hast_jax.training.initialization import initial_params
from hast_jax.training.own_answers import own_choices, with_own_answers
from hast_jax.training.run_plan import plan_run


class Experiment:
    """Prepares the data of a config, and makes no run folder.

    Args:
        config: what `hast_jax.train` takes.
        phase: the phase whose batches and loss are wanted; by default the first that has epochs.
        overrides: flags such as `--config.seed=1`.
    """

    def __init__(self, config: Config, phase: str = "", overrides: Sequence[str] = ()) -> None:
        self._record, phases, self.val = plan_run(load_settings(config, overrides))
        planned = {own.name: own for own in phases if own.steps}
        require_one_of(planned, phase or next(iter(planned)), "The phase")
        self.settings, self.phase = self._record.settings, planned[phase or next(iter(planned))]
        self.tokenizer, self._epochs = self._record.tokenizer, 0
        self.model = build_model(self.settings, self.tokenizer)

    def initial_params(self) -> Params:
        return initial_params(self.model, self.settings, self.phase.split)

    def batches(self, epochs: int = 1, params: Params | None = None) -> Iterator[Batch]:
        """Returns the batches of the next epochs, for one device. Each epoch has its own order.

        In a phase with `own_history`, `params` are the weights that give the answers.
        """
        phase = self.phase
        if phase.settings.own_history:
            if params is None:
                raise UserError(
                    f"{phase.name}.own_history needs weights. Call batches(params=...)."
                )
            blocks = own_choices(self.settings, phase, self.model, params, phase.reranks)
            phase = with_own_answers(
                self.settings.task, phase, list(itertools.chain.from_iterable(blocks))
            )
        split, layout = phase.split, phase.layout(self.model)
        loader = Loader(split, self.settings.batch_size, 1, layout, training=True)
        seed = self.settings.seed, PHASES.index(self.phase.name)
        first, self._epochs = self._epochs, self._epochs + epochs
        steps = range(first * loader.steps_per_epoch, self._epochs * loader.steps_per_epoch)
        return (
            jax.tree.map(lambda parts: parts[0], own) for _, own in loader.shuffled(seed, steps)
        )

    def loss(self, params: Params, batch: Batch, key: jax.Array) -> jax.Array:
        """Returns the phase's loss as a mean over the batch's rounds. `key` decides the dropout."""
        keys = StepKeys(*jax.random.split(key))
        losses = round_losses(self.model, params, batch, keys, self.phase.objective)["loss"]
        return losses.sum() / jnp.sum(batch.targets != NONE)

    def evaluate(self, params: Params) -> dict[str, Any]:
        """Returns the metrics of those weights on val."""
        predictor, scorecard = self._validation
        return scorecard.fill(predictor.scores(params, self.phase.reranks, top=0))[0]

    @functools.cached_property
    def _validation(self) -> tuple[SplitScorer, Scorecard]:
        seen = self._record.seen._replace(val_dialogs=Seen().val_dialogs)
        predictor = predictor_of(self.model, self.val, self.settings.eval_batch_size)
        return predictor, Scorecard(self.settings.task, self.val, seen)
