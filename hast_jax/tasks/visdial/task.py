"""VisDial's parts and outputs."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from hast_jax.data.split import Split
from hast_jax.data.synthetic.random_dialogs import write_dialogs, write_features
from hast_jax.models.encoders.hacan import Hacan
from hast_jax.models.encoders.late_fusion import LateFusion
from hast_jax.models.encoders.transformer import TransformerEncoder
from hast_jax.models.encoders.two_hop import Hciae, MfbEncoder
from hast_jax.models.heads.candidates import CandidateScorer
from hast_jax.models.heads.embedded_candidates import EmbeddedCandidateScorer
from hast_jax.models.heads.generator import Generator
from hast_jax.models.language.parts import ChatEncoder, Likelihood
from hast_jax.tasks.task import Task
from hast_jax.tasks.visdial.data import VisdialData, VisdialSplit
from hast_jax.tasks.visdial.metrics import dialog_metrics, rank_tallies, round_ndcgs
from hast_jax.tasks.visdial.model import Ranker
from hast_jax.tasks.visdial.option_order import fixed_order
from hast_jax.tasks.visdial.own_history import own_history_scores
from hast_jax.tasks.visdial.predictions import round_predictions
from hast_jax.tasks.visdial.probes import dialog_probes
from hast_jax.tasks.visdial.question_types import TAGS, TYPES
from hast_jax.tasks.visdial.self_answered import SelfAnswered
from hast_jax.tasks.visdial.submissions import submission_records
from hast_jax.tasks.visdial.subsets import read_subsets
from hast_jax.tfds_builders.dialogs import Dialog

_QUESTIONS, _ANSWERS = 3000, 200_000
_REGIONS = 36, 2048  # The papers' features have this shape.


class Visdial(Task):
    data, network, metric = VisdialData, Ranker, "mrr"
    gives_answers = True
    encoders: ClassVar = {
        "hacan": Hacan,
        "mfb": MfbEncoder,
        "hciae": Hciae,
        "late_fusion": LateFusion,
        "transformer": TransformerEncoder,
        "vlm": ChatEncoder,
    }
    scorers: ClassVar = {
        "discriminative": CandidateScorer,
        "generative": Generator,
        "embedded": EmbeddedCandidateScorer,
        "likelihood": Likelihood,
    }
    question_types, question_tags = TYPES, TAGS
    wording: ClassVar = {
        "task": "The model answers questions about an image. In each round of a dialog it gets a "
        "question and the history, which is any caption and the earlier questions and answers. It "
        "then ranks a list of possible answers, of which one is the true answer.",
        "result": "The model ranks the true answer first in {r@1:.1%} of the rounds, and among the "
        "first five in {r@5:.1%}.",
        "metric": "mean reciprocal rank (MRR)",
        "short_metric": "MRR",
        "unit": "dialogs",
        "compared": "rounds",
        "withheld": "Only the caption is left.",
        "answers_withheld": "The earlier questions stay, without their answers.",
        "shuffled": "The earlier rounds come in another order.",
        "tampered": "The model's likeliest wrong answer replaces one true answer.",
        "own": "Each earlier answer is the model's first choice, as in real use.",
        "later": "Later round that is scored",
        "map": "Each cell puts a wrong answer in one round, and looks at the true answer of a "
        "later round.",
        "worst": "Each is shown at the round in which the true answer ranks lowest.",
        "round": "Round",
        "question": "Type of question",
    }

    metrics = staticmethod(dialog_metrics)
    tallies = staticmethod(rank_tallies)
    predictions = staticmethod(round_predictions)
    round_ndcgs = staticmethod(round_ndcgs)
    self_answered = staticmethod(SelfAnswered.of)
    probes = staticmethod(dialog_probes)
    own_history_scores = staticmethod(own_history_scores)

    def conflicts(self, settings: Any) -> Iterator[str]:
        model = settings.model
        if model.text == "pretrained" and model.decoder in ("discriminative", "generative"):
            yield f"model.decoder={model.decoder} needs an LSTM. Set model.decoder=embedded."
        if model.decoder == "likelihood" and (model.reranker or settings.dense.epochs):
            yield "model.decoder=likelihood has no re-ranker, and cannot train on dense labels."
        if model.decoder == "generative" and settings.dense.epochs and not model.reranker:
            yield (
                "Dense labels need a softmax over candidates, which the generative decoder is not "
                "trained with. Fine-tune a model with model.reranker=True."
            )

    def random_data(self, folder: Path, dialogs: int, words: int) -> str:
        if not folder.exists():
            folder.mkdir()
            rng = np.random.default_rng(0)
            for split, count, answers in (("train", dialogs, _ANSWERS), ("val", 1, 100)):
                write_dialogs(
                    folder / f"visdial_1.0_{split}.json", count, _QUESTIONS, answers, words, rng
                )
                write_features(folder / f"features_{split}.h5", (count, *_REGIONS), rng)
        return f"source_dir={folder}"

    def in_listed_order(
        self, split: VisdialSplit, dialogs: Sequence[Dialog], ranks: np.ndarray
    ) -> np.ndarray:
        for own, dialog in zip(ranks, dialogs, strict=True):
            order = fixed_order(dialog, split.answer_hashes)
            listed = own[: order.shape[0], : order.shape[1]]
            np.put_along_axis(listed, order, listed.copy(), axis=1)
        return ranks

    def submissions(
        self, split: VisdialSplit, dialogs: Sequence[Dialog], stages: Sequence[Any]
    ) -> dict[str, Any]:
        hashes = split.answer_hashes if split.own_lists else None
        named = zip(("ranks.json", "stage_one_ranks.json"), stages[::-1], strict=False)
        keys = split.keys()
        return {name: submission_records(dialogs, keys, ranks, hashes) for name, ranks in named}

    def subsets(
        self, split: Split, dialogs: Sequence[Dialog], files: Sequence[str]
    ) -> dict[str, dict[int, Dialog]]:
        return read_subsets(files, dialogs, split.keys()) if files else {}

    def shown_round(self, split: Split, dialog: Dialog, t: int) -> tuple[int, list[str]]:
        return t, [split.answer_texts[own] for own in dialog.options[t, : dialog.option_counts[t]]]
