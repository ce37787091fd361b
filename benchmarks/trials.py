"""The training runs behind `docs/results.md`. Runs that have a phase in common share it."""

from typing import NamedTuple

SEEDS = (0, 1, 2)
SHORT_EPOCHS = 2
_STAGE_ONE = "model.reranker=False", "joint.epochs=0", "hast.epochs=0"


class Trial(NamedTuple):
    config: str  # taken at its `:small` size
    overrides: tuple[str, ...] = ()
    start: str = ""  # the trial whose weights it goes on from
    probed: bool = False  # whether its use of the history is measured

    def arguments(self) -> tuple[str, list[str]]:
        return f"{self.config}:small", [f"--config.{override}" for override in self.overrides]


def _after(start: str, config: str, *overrides: str, probed: bool = False) -> Trial:
    return Trial(config, ("supervised.epochs=0", *overrides), start, probed)


def _short(config: str, *overrides: str) -> Trial:
    return Trial(config, (f"supervised.epochs={SHORT_EPOCHS}", *_STAGE_ONE, *overrides))


HAST_ARMS = {
    "no_advantage": ("hast.control=no_advantage",),
    "placebo": ("hast.control=placebo",),
    "paper": (),
    "renormalized": ("hast.renormalize=True",),
}

# Each comes after the one that it starts from.
TRIALS = {
    "hacan": Trial("hacan_hast", ("hast.epochs=0",), probed=True),
    "hciae": Trial("hciae_hast", ("hast.epochs=0",), probed=True),
    "late_fusion": Trial("late_fusion"),
    **{
        f"hacan_{arm}_{seed}": _after("hacan", "hacan_hast", f"seed={seed}", *own, probed=True)
        for seed in SEEDS
        for arm, own in HAST_ARMS.items()
    },
    "hciae_no_advantage": _after("hciae", "hciae_hast", *HAST_ARMS["no_advantage"], probed=True),
    "hciae_paper": _after("hciae", "hciae_hast", probed=True),
    "hacan_exact": _after("hacan", "hacan_hast", "hast.top_k=99", probed=True),
    "without_fca": _short("hacan_hast", "model.co_attention=False"),
    "without_eca": _short("hacan_hast", "model.blocks=1", "model.eca_heads=0"),
    "one_head": _short("hacan_hast", "model.blocks=1", "model.eca_heads=1"),
    "one_block": _short("hacan_hast", "model.blocks=1"),
    "primary": Trial("synergistic", _STAGE_ONE),
    "temperature_1": _short("synergistic", "model.temperature=1.0"),
    "temperature_0.5": _short("synergistic", "model.temperature=0.5"),
    "synergistic": _after("primary", "synergistic"),
    "pool_10": _after("primary", "synergistic", "joint.epochs=1", "model.rerank_pool=10"),
    "generative": Trial("synergistic_generative"),
    "hacan_synergistic": Trial("hacan_synergistic"),
}
