"""The tuned form of the starter: the same weights and scores, for less work."""

import torch
from torch.nn.utils.rnn import pack_padded_sequence


class DistinctLstm(torch.nn.Module):
    """Stands in for the starter's packed LSTM, and gives only the top layer's last state.

    It reads each distinct sentence once. On a CPU those of like length go as one dense batch.
    On a GPU all go as one packed batch, which is a single call of cuDNN.
    """

    def __init__(self, lstm: torch.nn.LSTM, embed: torch.nn.Module, bucket: int) -> None:
        super().__init__()
        self.lstm, self.embed, self.bucket = lstm, embed, bucket

    def forward(
        self, words: torch.Tensor, lengths: torch.Tensor
    ) -> tuple[None, tuple[torch.Tensor, None]]:
        rows = torch.cat([lengths.reshape(-1, 1), words], dim=1)
        distinct, place = torch.unique(rows, dim=0, return_inverse=True)  # sorted by length
        read = self._packed if words.is_cuda else self._in_buckets
        return None, (read(distinct)[place], None)

    def _in_buckets(self, distinct: torch.Tensor) -> torch.Tensor:
        _, counts = torch.unique_consecutive(distinct[:, 0] // self.bucket, return_counts=True)
        states = []
        for like in distinct.split(counts.tolist()):
            outputs, _ = self.lstm(self.embed(like[:, 1 : 1 + int(like[-1, 0])]))
            states.append(outputs[torch.arange(len(like)), like[:, 0] - 1])
        return torch.cat(states)

    def _packed(self, distinct: torch.Tensor) -> torch.Tensor:
        longest_first = distinct.flip(0)
        lengths = longest_first[:, 0].cpu()
        packed = pack_padded_sequence(longest_first[:, 1:], lengths, batch_first=True)
        _, (hidden, _) = self.lstm(type(packed)(self.embed(packed.data), packed.batch_sizes))
        # Under autocast cuDNN gives float16, which the decoder cannot put into its float32 zeros.
        return hidden[-1].flip(0).float()
