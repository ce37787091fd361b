import numpy as np

from tests.reference import END, START, encoders
from tests.reference.layers import fca, linear, lstm, mfb, mfb_attention, softmax


class Literal:
    """The literal form of a `Ranker` with those weights."""

    def __init__(self, model, params, xp=np):
        self.settings, self.params, self.xp = model.settings, params, xp
        self._encoder = (
            getattr(model.encoder, "literal", None) or encoders.BY_NAME[model.settings.encoder]
        )
        self._vectors = {}

    def encode(self, dialog):
        if not self.settings.hears_answers:
            dialog = dialog._replace(rounds=[turn._replace(answer=[]) for turn in dialog.rounds])
        return list(self._encoder(self.params, dialog, self.settings, self.xp))

    def scores(self, dialog):
        """Each round's stage-one scores."""
        score = self.log_probability if self.settings.decoder == "generative" else self._similarity
        return [
            self.xp.stack([score(encoded, option) for option in turn.options])
            for turn, encoded in zip(dialog.rounds, self.encode(dialog), strict=True)
        ]

    def log_probability(self, encoded, answer, ended=True):
        """Synergistic Eq. 12-13."""
        weights, xp, total = self.params["generator"], self.xp, 0
        fusion = {"guide_0": {"kernel": weights["state"]}, "key": weights["context"]}
        states, _ = lstm(weights["lstm"], self._embed([START, *answer]), xp, encoded.question)
        for hidden, word in zip(states, [*answer, END] if ended else answer, strict=False):
            fused = mfb(fusion, encoded.context, hidden, xp=xp)
            total += xp.log(
                softmax(weights["word_vectors"] @ fused + weights["word_biases"], xp)[word]
            )
        return total

    def second_score(self, encoded, question, answer):
        """Synergistic Eq. 7-9."""
        weights, xp = self.params["reranker"], self.xp
        pair = lstm(weights["lstm"], self._embed([*question, START, *answer, END]), xp)[0][-1]
        image = mfb_attention(weights["attention"], encoded.regions, pair, encoded.history, xp=xp)
        return mfb(weights["fusion"], image, pair, encoded.history, xp=xp) @ weights["score"]

    def added_score(self, dialog, t, answer, first):
        """What our own designs add to that."""
        design = self.settings.rerank_design
        if design != "repeats":
            return first * (design == "residual")
        weights = self.params["reranker"]["repeats"]
        earlier = [turn.answer for turn in dialog.rounds[:t]]
        total = first + weights["whole_answer"] * (answer in earlier)
        said = [word for own in earlier for word in own]
        places = dialog.caption, dialog.rounds[t].question, said, answer
        for word in answer:
            for kind, place in enumerate(places):
                if word in place:
                    total += weights["any_word"][kind] + weights["by_word"][word, kind]
        return total

    def _similarity(self, encoded, option):
        """HAST Section 3.3, and Synergistic Eq. 5 over its temperature."""
        if tuple(option) not in self._vectors:
            self._vectors[tuple(option)] = self._vector(option)
        return self._vectors[tuple(option)] @ encoded.context / self.settings.temperature

    def _vector(self, option):
        weights, xp = self.params["candidates"], self.xp
        words = [START, *option, END] if self.settings.answer_markers else option
        states, _ = lstm(weights["lstm"], self._embed(words), xp)
        attends = self.settings.candidate_pooling == "attention"
        vector = fca(weights["attention"], states, xp=xp) if attends else states[-1]
        return xp.tanh(linear(weights["project"], vector)) if "project" in weights else vector

    def _embed(self, words):
        return self.params["embeddings"][np.array(words)]
