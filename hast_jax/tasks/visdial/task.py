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
from hast_jax.tasks.visdial.metrics import dialog_metrics, rank_tallies
from hast_jax.tasks.visdial.model import Ranker
from hast_jax.tasks.visdial.option_order import fixed_order
from hast_jax.tasks.visdial.own_history import own_history_scores
from hast_jax.tasks.visdial.probes import dialog_probes
from hast_jax.tasks.visdial.submissions import submission_records
from hast_jax.tfds_builders.visdial_files import Dialog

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
    question_types: ClassVar = {
        "colour": r"\b(what|which) colou?rs?\b",
        "number": r"\bhow many\b",
        "yes or no": r"^(is|are|was|were|do|does|did|can|could|has|have|any|would|will)(n't)?\b",
        "what": r"^(what|which)\b",
        "where": r"^where\b",
        "how": r"^how\b",
    }
    wording: ClassVar = {
        "unit": "dialogs",
        "compared": "rounds",
        "changes": "Withholding the history leaves the caption. Tampering puts the model's "
        "likeliest wrong answer in place of a true one. Its own answers are its first choices in "
        "every earlier round, as in real use.",
        "rank": "of the true answer at round t\N{PRIME}",
        "round": "Round",
        "question": "Question",
    }

    metrics = staticmethod(dialog_metrics)
    tallies = staticmethod(rank_tallies)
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
        return {name: submission_records(dialogs, ranks, hashes) for name, ranks in named}

    def shown_round(self, split: Split, dialog: Dialog, t: int) -> tuple[int, list[str]]:
        return t, [split.answer_texts[own] for own in dialog.options[t, : dialog.option_counts[t]]]
