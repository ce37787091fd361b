"""The tables of `docs/results.md` on what our own designs gain.

Designs are chosen on the first half of val by image id, and their gains are reported on the second.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from benchmarks.page_tables import Row, Table, difference, scores
from benchmarks.trials import BEST, FINAL, FINAL_OWN, RERANK_DESIGNS, SEEDS
from hast_jax.core.tallies import Tally
from hast_jax.runs.run_folder import RunFolder
from hast_jax.tasks.visdial.submissions import dialog_runs

CHOOSING, REPORTING = 0, 1
_HALVES = "val's first half", "val's second half"

type Arms = Mapping[str, Sequence[str]]  # It gives each label's trials, one for each seed.


def _seeds(trial: str) -> list[str]:
    return [f"{trial}_{seed}" for seed in SEEDS]


# Each recipe comes with its trial and a control, which takes as many steps without stage two.
TWO_STAGES = {
    "synergistic": ("synergistic", "synergistic_alone"),
    "hacan_synergistic": ("hacan_synergistic", "hacan"),
    "synergistic_generative": ("generative", "generative_alone"),
}
# The first arm of each table is its control.
HISTORY_TABLES: dict[str, tuple[int, Arms]] = {
    "history_designs": (
        CHOOSING,
        {
            "True history": ["history_control"],
            "With the term tampered": ["history_tampered"],
            "With the term margin": ["history_margin"],
            "With the term consistency": ["history_consistency"],
            "Own history, not marked": ["history_own"],
            "Own history, marked": ["history_marked"],
        },
    ),
    "own_history": (
        REPORTING,
        {
            "True history": _seeds("true_history"),
            "Own history, marked": _seeds("own_history"),
            "No answers at all": ["deaf"],
        },
    ),
    "transformer_history": (
        REPORTING,
        {"True history": ["transformer_true"], "Own history, marked": ["transformer_own"]},
    ),
}
SCENES: Arms = {"Placebo": _seeds("scenes_placebo"), "HAST": _seeds("scenes_paper")}


def tables() -> dict[str, Table]:
    def trials(arms: Arms) -> list[str]:
        return [name for names in arms.values() for name in names]

    return {
        "rerank_designs": Table([f"rerank_{own}" for own in RERANK_DESIGNS], _design_rows),
        "two_stages": Table(trials(TWO_STAGES), _two_stage_rows),
        **{
            name: Table(trials(arms), functools.partial(history_rows, half=half, arms=arms))
            for name, (half, arms) in HISTORY_TABLES.items()
        },
        "scenes": Table(["scenes", *trials(SCENES)], _scene_rows),
    }


def mrr_tallies(
    runs: Sequence[Path], half: int | None, evaluation: str = FINAL, file: str = "ranks.json"
) -> list[Tally]:
    """Returns each run's reciprocal ranks in that half of val, or in all of it."""
    val = RunFolder(runs[0]).read_inputs()[1]["val"].dialogs.paths[0]
    tallies, _ = dialog_runs(val, None, [run / "evaluation" / evaluation / file for run in runs])
    middle = len(tallies[0]["mrr"].sums) // 2
    kept = slice(None) if half is None else (slice(middle), slice(middle, None))[half]
    return [Tally(*(part[kept] for part in own["mrr"])) for own in tallies]


def stage_two_gain(run: Path, half: int) -> str:
    return difference(
        mrr_tallies([run], half, file="stage_one_ranks.json"), mrr_tallies([run], half)
    )


def history_rows(workdir: Path, half: int, arms: Arms) -> Iterator[Row]:
    evaluations = FINAL, FINAL_OWN
    true, own = (scores(workdir, list(arms.values()), name, ["mrr"])[1:] for name in evaluations)
    gains = (f"Gain with {history} history, {_HALVES[half]}" for history in ("true", "own"))
    yield "Trained on", "MRR with true history", "MRR with own history", *gains
    tallies = [
        [mrr_tallies([workdir / name for name in names], half, each) for each in evaluations]
        for names in arms.values()
    ]
    for number, label in enumerate(arms):
        changes = map(difference, tallies[0], tallies[number], strict=True) if number else ("", "")
        yield label, *true[number], *own[number], *changes


def _design_rows(workdir: Path) -> Iterator[Row]:
    groups = [[f"rerank_{design}"] for design in RERANK_DESIGNS]
    header, *lines = scores(workdir, groups, FINAL, ["mrr", "stage_one.mrr"])
    yield "Design", *header, f"Gain over stage one, {_HALVES[CHOOSING]}"
    for design, (name,), line in zip(RERANK_DESIGNS, groups, lines, strict=True):
        yield design, *line, stage_two_gain(workdir / name, CHOOSING)


def _two_stage_rows(workdir: Path) -> Iterator[Row]:
    both, alone = ([[pair[side]] for pair in TWO_STAGES.values()] for side in range(2))
    header, *lines = scores(workdir, both, FINAL, ["mrr", "stage_one.mrr"])
    _, *others = scores(workdir, alone, FINAL, ["mrr"])
    gains = [f"Gain over {other}, {_HALVES[REPORTING]}" for other in ("stage one", "the control")]
    yield "Recipe", *header, gains[0], "MRR of the control", gains[1]
    for (recipe, pair), line, other in zip(TWO_STAGES.items(), lines, others, strict=True):
        run, control = (workdir / name for name in pair)
        lead = difference(mrr_tallies([control], REPORTING), mrr_tallies([run], REPORTING))
        yield recipe, *line, stage_two_gain(run, REPORTING), *other, lead


def _scene_rows(workdir: Path) -> Iterator[Row]:
    header, before = scores(workdir, [["scenes"]], BEST, ["mrr", "r@1"])  # The arms start there.
    _, *lines = scores(workdir, list(SCENES.values()), FINAL, ["mrr", "r@1"])
    placebo, hast = (mrr_tallies([workdir / own for own in arm], None) for arm in SCENES.values())
    yield "Arm", *header, "Gain over the placebo"
    yield "Before the phase", *before, ""
    for label, line, gain in zip(SCENES, lines, ("", difference(placebo, hast)), strict=True):
        yield label, *line, gain
