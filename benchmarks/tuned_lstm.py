"""The tuned form of the starter: the same weights and scores, for less work."""

import torch


class BucketedLstm(torch.nn.Module):
    """Stands in for the starter's packed LSTM, and gives only the top layer's last state.

    It reads each distinct sentence once, and those of like length as one dense batch.
    """

    def __init__(self, lstm: torch.nn.LSTM, embed: torch.nn.Module, bucket: int) -> None:
        super().__init__()
        self.lstm, self.embed, self.bucket = lstm, embed, bucket

    def forward(
        self, words: torch.Tensor, lengths: torch.Tensor
    ) -> tuple[None, tuple[torch.Tensor, None]]:
        rows = torch.cat([lengths.reshape(-1, 1), words], dim=1)
        distinct, place = torch.unique(rows, dim=0, return_inverse=True)  # sorted by length
        _, counts = torch.unique_consecutive(distinct[:, 0] // self.bucket, return_counts=True)
        states = []
        for like in distinct.split(counts.tolist()):
            outputs, _ = self.lstm(self.embed(like[:, 1 : 1 + int(like[-1, 0])]))
            states.append(outputs[torch.arange(len(like)), like[:, 0] - 1])
        return None, (torch.cat(states)[place], None)
