"""Where a run's encoder looks in the dialogs that the report shows."""

import functools
from collections.abc import Callable

import jax

from hast_jax.core.padding import PAD
from hast_jax.data.batching import make_batch
from hast_jax.data.split import Split
from hast_jax.models.encoders.base import Attention
from hast_jax.runs.trained_run import TrainedRun

# From a dialog's place and a round, it gives the question's words and the maps of that round.
type Looks = Callable[[int, int], tuple[list[str], Attention]]


def looks_of(trained: TrainedRun | None, split: Split) -> Looks:
    """A chat model, published or fine-tuned, has no maps to show."""
    if not trained or trained.model.frozen:
        questions = split.question_texts
        return lambda row, t: (questions[split.dialog(row).questions[t]].split(), Attention())
    batch = make_batch(split, range(len(split)), len(split), trained.model.dialogs_layout())
    attend = jax.jit(functools.partial(trained.model.apply, batch=batch, method="attention"))
    maps, words = jax.device_get(
        (attend({"params": trained.params}), batch.dialogs.questions.tokens())
    )
    tokenizer = trained.record.tokenizer

    def looks(row: int, t: int) -> tuple[list[str], Attention]:
        read = tokenizer.shown([tokenizer.words[word] for word in words[row, t] if word != PAD])
        return read, Attention(*(None if part is None else part[row, t] for part in maps))

    return looks
