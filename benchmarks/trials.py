"""The training runs behind `docs/results.md`. Runs that have a phase in common share it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

SEEDS = (0, 1, 2)
SHORT_EPOCHS = 2
_STAGE_ONE = "model.reranker=False", "joint.epochs=0", "hast.epochs=0"
_PAPER = "model.rerank_design=paper"
# Only their final weights count, so these runs need not score all of val as they go.
_QUICK_VAL = "data.val_limit=128"
_TRUE_HISTORY = "hast.own_history=0", "model.marks_own_answers=False"
_TRANSFORMER_PHASE = "hast.epochs=1", "hast.losses=stage_one", "data.train_limit=3200"

_NO_FEATURES = "data.features=none"
_GAMES = "data.generated_dialogs=20000"

# These name folders of a run's results. Training itself writes BEST.
BEST, BEAMS, FIRST_DIALOGS = "val", "beams", "first_dialogs"
FINAL, FINAL_OWN = "val_latest", "val_latest_own_history"
WITHOUT = {part: f"without_{part}" for part in ("history", "image", "class_names")}
GUESSES = "test_before_hast", "test_after_hast", "test_without_answers"
# Each gives the command that fills such a folder.
EVALUATIONS = {
    BEST: "evaluate",
    FIRST_DIALOGS: "evaluate --limit=100",
    FINAL: "evaluate --checkpoint=latest --history=true",
    FINAL_OWN: "evaluate --checkpoint=latest --history=own",
    BEAMS: "generate --checkpoint=latest --limit=1",
    **{folder: f"evaluate --withhold={part}" for part, folder in WITHOUT.items()},
    GUESSES[0]: "evaluate --split=test --checkpoint=latest --phase=supervised",
    GUESSES[1]: "evaluate --split=test --checkpoint=latest",
    GUESSES[2]: "evaluate --split=test --checkpoint=latest --withhold=answers",
}

# An annotated source has dense labels for its val, and one of photos has its val's photos.
# A config that generates its data needs none.
type Source = Literal["sample", "annotated", "photos", "scenes", "none"]


class Trial(NamedTuple):
    config: str
    overrides: tuple[str, ...] = ()
    start: str = ""  # the trial whose weights it goes on from
    probed: bool = False  # whether its use of the history is measured
    evaluations: tuple[str, ...] = ()
    source: Source = "sample"
    variants: str = "small"
    trained: bool = True  # Otherwise the config's pretrained model is scored as it was published.

    def arguments(self, workdir: Path = Path()) -> tuple[str, list[str]]:
        start = [f"init_from={workdir / self.start}"] if self.start else []
        config = f"{self.config}:{self.variants}".removesuffix(":")
        return config, [f"--config.{own}" for own in (*self.overrides, *start)]


def _after(start: str, config: str, *overrides: str, probed: bool = False) -> Trial:
    """The best weights of such a trial may be those that it starts from, so its last ones count."""
    return Trial(config, ("supervised.epochs=0", *overrides), start, probed, (FINAL,))


def _short(config: str, *overrides: str) -> Trial:
    return Trial(config, (f"supervised.epochs={SHORT_EPOCHS}", *_STAGE_ONE, *overrides))


def _final(start: str, config: str, *overrides: str, own: bool = False) -> Trial:
    overrides = _QUICK_VAL, *overrides
    trial = _after(start, config, *overrides) if start else Trial(config, overrides)
    return trial._replace(evaluations=(FINAL, FINAL_OWN)[: 1 + own])


def _on_scenes(start: str, *overrides: str) -> Trial:
    overrides = "data.generated_dialogs=0", *overrides
    trial = _final(start, "demo", *overrides) if start else Trial("demo", overrides)
    return trial._replace(source="scenes")


RERANK_DESIGNS = "paper", "top", "residual", "repeats"
WRONG_HISTORY_DESIGNS = {
    "control": _TRUE_HISTORY,
    **{
        term: (*_TRUE_HISTORY, f"hast.losses=stage_one + {term}")
        for term in ("tampered", "margin", "consistency")
    },
    "own": ("model.marks_own_answers=False",),
    "marked": (),
}
HAST_ARMS = {
    "no_advantage": ("hast.control=no_advantage",),
    "placebo": ("hast.control=placebo",),
    "paper": (),
    "renormalized": ("hast.renormalize=True",),
}

# Each comes after the one that it starts from. Putting a long run before short ones lets those
# fill the other cores meanwhile.
TRIALS = {
    "hacan": Trial("hacan_hast", ("hast.epochs=0",), probed=True, evaluations=(FINAL,)),
    "hciae": Trial("hciae_hast", ("hast.epochs=0",), probed=True),
    "late_fusion": Trial("late_fusion"),
    "hacan_exact": _after("hacan", "hacan_hast", "hast.top_k=99", probed=True),
    **{
        f"hacan_{arm}_{seed}": _after("hacan", "hacan_hast", f"seed={seed}", *own, probed=True)
        for seed in SEEDS
        for arm, own in HAST_ARMS.items()
    },
    "hciae_no_advantage": _after("hciae", "hciae_hast", *HAST_ARMS["no_advantage"], probed=True),
    "hciae_paper": _after("hciae", "hciae_hast", probed=True),
    "without_fca": _short("hacan_hast", "model.co_attention=False"),
    "without_eca": _short("hacan_hast", "model.blocks=1", "model.eca_heads=0"),
    "without_history": _short("hacan_hast", "model.co_attention=False", "model.fuse_history=False"),
    "one_head": _short("hacan_hast", "model.blocks=1", "model.eca_heads=1"),
    "one_block": _short("hacan_hast", "model.blocks=1"),
    "primary": Trial("synergistic", _STAGE_ONE),
    "temperature_1": _short("synergistic", "model.temperature=1.0"),
    "temperature_0.5": _short("synergistic", "model.temperature=0.5"),
    "generative_primary": Trial("synergistic_generative", _STAGE_ONE),
    "hacan_short": _short("hacan_hast"),
    "synergistic_paper": _after("primary", "synergistic", _PAPER),
    "pool_10": _after("primary", "synergistic", _PAPER, "joint.epochs=1", "model.rerank_pool=10"),
    "generative_paper": _after(
        "generative_primary", "synergistic_generative", _PAPER, "model.rerank_top=10"
    )._replace(evaluations=(FINAL, BEAMS)),
    "hacan_synergistic_paper": _after("hacan_short", "hacan_synergistic", _PAPER),
    "hacan_synergistic": _final("hacan_short", "hacan_synergistic"),
    "generative": _final("generative_primary", "synergistic_generative"),
    "synergistic": _final("primary", "synergistic"),
    "synergistic_alone": _final("primary", "synergistic", "model.reranker=False"),
    "generative_alone": _final(
        "generative_primary", "synergistic_generative", "model.reranker=False"
    ),
    **{
        f"rerank_{own}": _final(
            "primary", "synergistic", "joint.epochs=1", f"model.rerank_design={own}"
        )
        for own in RERANK_DESIGNS
    },
    **{
        f"history_{design}": _final(
            "hacan", "hacan_own_history", "data.train_limit=3200", *own, own=True
        )
        for design, own in WRONG_HISTORY_DESIGNS.items()
    },
    "deaf": _final("", "hacan_own_history", *_TRUE_HISTORY, "model.hears_answers=False", own=True),
    **{
        f"{arm}_history_{seed}": _final(
            "hacan", "hacan_own_history", f"seed={seed}", *own, own=True
        )
        for seed in SEEDS
        for arm, own in (("true", _TRUE_HISTORY), ("own", ()))
    },
    "transformer": Trial("transformer", ("supervised.epochs=1", _QUICK_VAL), evaluations=(FINAL,)),
    "transformer_whole": Trial(
        "transformer", evaluations=(WITHOUT["class_names"], WITHOUT["image"])
    ),
    "transformer_blind": _final("", "transformer", "supervised.epochs=1", _NO_FEATURES),
    **{
        f"transformer_{arm}": _final(
            "transformer", "transformer", *_TRANSFORMER_PHASE, *own, own=True
        )
        for arm, own in (
            ("true", ()),
            ("own", ("hast.own_history=0.5", "model.marks_own_answers=True")),
        )
    },
    "scenes": _on_scenes("", "supervised.epochs=30", "supervised.decay_every=20", "hast.epochs=0"),
    **{
        f"scenes_{arm}_{seed}": _on_scenes(
            "scenes", f"seed={seed}", "hast.epochs=3", *HAST_ARMS[arm]
        )
        for seed in SEEDS
        for arm in ("placebo", "paper")
    },
    "before_dense": _short("hciae_hast", _NO_FEATURES),
    "dense": Trial(
        "hciae_hast",
        (_NO_FEATURES, "data.train_on_val=0.5"),
        "before_dense",
        source="annotated",
        variants="small,dense",
    ),
    **{
        f"guesser_{name}": Trial(config, (_GAMES, *own), evaluations=GUESSES, source="none")
        for name, config, *own in (
            ("hacan", "guesswhat_hacan_hast"),
            ("hred", "guesswhat_hred_hast"),
            ("lstm", "guesswhat_hred_hast", "model.encoder=lstm"),
        )
    },
    "published": Trial("vlm", evaluations=(FIRST_DIALOGS,), trained=False),
    "vlm": Trial("vlm", (_NO_FEATURES,), evaluations=(FIRST_DIALOGS,)),
    "published_photos": Trial(
        "vlm", evaluations=(BEST, WITHOUT["image"]), source="photos", trained=False
    ),
    "demo": Trial(
        "demo", evaluations=(WITHOUT["history"], WITHOUT["image"]), source="none", variants=""
    ),
}


def with_starts(names: Iterable[str]) -> dict[str, Trial]:
    """Returns those trials and all that they start from, in the order of `TRIALS`."""
    needed = {own for name in names for own in lineage(name)}
    return {name: trial for name, trial in TRIALS.items() if name in needed}


def lineage(name: str) -> list[str]:
    return [*lineage(TRIALS[name].start), name] if name else []
