"""Gathers all that is wrong with a file, so that one round of mending is enough."""

from hast_jax.errors import UserError

_LISTED_KINDS, _LISTED_PLACES = 20, 10
_MOST = 1000  # A file with more faults than these is not read to its end.


class Problems:
    """Raises one error for all the problems, when its `with` block ends."""

    def __init__(self, path: object) -> None:
        self._path, self.count = path, 0
        self._places: dict[str, list[str]] = {}

    def __enter__(self) -> Problems:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        # An error from the reader itself, such as at a cut in the file, joins the list.
        if self.count and isinstance(error, UserError):
            raise UserError(f"{self._listing()}\n  The reading stopped: {error}") from error
        if self.count and not error:
            raise UserError(self._listing())

    def add(self, place: str, problem: str) -> None:
        self._places.setdefault(problem, []).append(place)
        self.count += 1

    def at(self, place: str) -> _Noting:
        """Notes an error that is raised in the `with` block, and goes on after the block."""
        if self.count >= _MOST:
            raise UserError("there are too many problems to list.")
        return _Noting(self, place)

    def _listing(self) -> str:
        lines = [f"{_some(places)}: {problem}" for problem, places in self._places.items()]
        if len(lines) == 1:
            return f"{self._path}: {lines[0]}"
        if (unlisted := len(lines) - _LISTED_KINDS) > 0:
            lines[_LISTED_KINDS:] = [f"There are {unlisted:,} more kinds."]
        return "\n  ".join([f"{self._path} has {self.count:,} problems:", *lines])


class _Noting:
    # A file has up to a million records, for which a generator would be too slow.
    def __init__(self, problems: Problems, place: str) -> None:
        self._problems, self._place = problems, place

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        if noted := isinstance(error, UserError):
            self._problems.add(self._place, str(error))
        return noted


def _some(places: list[str]) -> str:
    unlisted = len(places) - _LISTED_PLACES
    return "; ".join(places[:_LISTED_PLACES]) + f" and {unlisted:,} more" * (unlisted > 0)
