"""The Python API, which the commands call too. `docs/api.md` describes it."""
