"""The largest inputs that are read. Each is far above real data; `docs/data.md` lists them."""

from hast_jax.errors import UserError

JSON_BYTES = 2**31
LINE_BYTES = 2**26
TEXT_CHARACTERS = 10_000
ROUNDS = 250
OPTIONS = 1000
OBJECTS = 200
REGIONS = 1024
FEATURE_WIDTH = 32_768
IMAGES = 10**7


def require_at_most(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise UserError(f"{count:,} {what} are past the limit of {limit:,}.")
