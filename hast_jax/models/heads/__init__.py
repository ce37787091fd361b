"""The scorers and the re-ranker, which turn a round's vector into scores or answers."""
