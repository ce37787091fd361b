"""What the builders of VisDial and GuessWhat?! share: records that index pools of sentences."""

import functools
import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from hast_jax.core.image_names import Names, names_by_id
from hast_jax.core.padding import NONE
from hast_jax.text.words import TokenizedPool, normalized
from hast_jax.tfds_builders.base import SourceBuilder, flattened
from hast_jax.tfds_builders.dialogs import DialogKey

DIALOGS_PER_SHARD = 20_000


class DialogBuilder(SourceBuilder, skip_registration=True):  # type: ignore[call-arg]
    """The metadata has the pools, as text and as words, and all that needs every dialog at once."""

    SPLIT = "dialogs"
    POOLS: ClassVar[tuple[str, ...]]

    def dialog(self, index: int) -> Any:
        raise NotImplementedError

    def key(self, index: int) -> DialogKey:
        if keys := self.metadata.get("keys"):
            return DialogKey(*keys[index])
        return DialogKey(int(self.metadata["image_ids"][index]))

    @functools.cached_property
    def image_names(self) -> Names:
        keys = self.metadata.get("keys", ())
        return names_by_id(self.metadata["image_ids"], [image for image, _ in keys])

    def pool(self, name: str) -> TokenizedPool:
        return TokenizedPool(self.metadata[f"{name}_tokens"], self.metadata[f"{name}_offsets"])

    def utterances(self, name: str, chosen: np.ndarray) -> np.ndarray:
        """Returns the entries of that pool which the `chosen` dialogs say, with repeats."""
        if name == "captions":
            return np.flatnonzero(chosen)
        said = self.metadata[f"{name}_said"][np.repeat(chosen, self.metadata["round_counts"])]
        return said[said != NONE]

    def word_counts(self, chosen: np.ndarray) -> dict[str, int]:
        words = self.metadata["words"]
        counts = (
            self.pool(n).word_counts(self.utterances(n, chosen), len(words)) for n in self.POOLS
        )
        return dict(zip(words, sum(counts, np.zeros(1, int)).tolist(), strict=True))

    def _store_pools(
        self, texts: Mapping[str, list[str]], sentences: Callable[[str], Iterable[list[str]]]
    ) -> None:
        words: dict[str, int] = {}
        for name in self.POOLS:
            tokens, offsets = TokenizedPool.of(sentences(name), words)
            self.metadata.update(
                {name: texts[name], f"{name}_tokens": tokens, f"{name}_offsets": offsets}
            )
        self.metadata["words"] = list(words)

    def _store_dialogs(self, dialogs: Sequence[Any], identities: Iterable[str]) -> dict[str, Any]:
        """Returns the shards. An identity names a dialog in any file, as an image id does not."""
        texts = (normalized(identity).encode(errors="replace") for identity in identities)
        digests = b"".join(hashlib.sha256(text).digest()[:8] for text in texts)
        self.metadata.update(
            image_ids=np.array([dialog.image_id for dialog in dialogs], np.int64),
            fingerprints=np.frombuffer(digests, "<u8"),
            round_counts=np.array([len(dialog.questions) for dialog in dialogs], np.int32),
            questions_said=np.concatenate([dialog.questions for dialog in dialogs]),
            answers_said=np.concatenate([dialog.answers for dialog in dialogs]),
        )

        def shard(start: int) -> Iterator[tuple[int, dict[str, Any]]]:
            for index, dialog in enumerate(dialogs[start : start + DIALOGS_PER_SHARD], start):
                yield index, flattened(dialog._asdict())

        starts = range(0, len(dialogs), DIALOGS_PER_SHARD)
        return {self.SPLIT: [functools.partial(shard, start) for start in starts]}
