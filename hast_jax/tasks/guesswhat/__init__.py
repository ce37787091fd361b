"""GuessWhat?!: pick the object that a game's questions were about."""
