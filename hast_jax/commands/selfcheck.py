"""`selfcheck`: are the recipes right on this machine's devices, and how fast are they?"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import jax

from hast_jax.core import hosts
from hast_jax.core.console import say
from hast_jax.errors import UserError
from hast_jax.selfcheck import agreement, timing
from hast_jax.selfcheck.compilers import Compilers
from hast_jax.selfcheck.resuming import resumes_alike
from hast_jax.selfcheck.trials import Trials

RECIPES = (
    *("hacan_hast", "hacan_synergistic", "hciae_hast", "late_fusion"),
    *("synergistic", "synergistic_generative", "guesswhat_hacan_hast", "guesswhat_hred_hast"),
    "guesswhat_hred_hast model.encoder=lstm",
    "transformer hast.epochs=1",
)


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    names = dict.fromkeys(recipe.split()[0] for recipe in RECIPES)
    for name in set(arguments.recipe) - set(names):
        known = ", ".join(names)
        raise UserError(f"--recipe must be one of {known}, not {name}.")
    chosen = [own for own in RECIPES if not arguments.recipe or own.split()[0] in arguments.recipe]
    if "cpu" not in (platforms := jax.config.values["jax_platforms"] or "cpu"):
        raise UserError(f"selfcheck compares with the CPU, so set JAX_PLATFORMS={platforms},cpu.")
    devices = f"{jax.device_count()} x {jax.devices()[0].device_kind}"
    say(f"Checking {devices} with JAX {jax.__version__}, on random data and weights.")
    with tempfile.TemporaryDirectory() as folder, Compilers() as compilers:
        trials = Trials(Path(folder))
        measure = None if arguments.no_timing else timing.start_timing(trials, compilers)
        result: dict[str, Any] = {"passed": True, "devices": devices, "jax": jax.__version__}
        result["agreement"] = _check_agreement(trials, chosen, compilers)
        result["resume"] = _check_resuming(trials, Path(folder))
        if measure:
            result["timing"] = measure()
            _show_timing(result["timing"])
    return result


def _check_agreement(
    trials: Trials, recipes: list[str], compilers: Compilers
) -> list[agreement.Row]:
    if "hciae_hast" in recipes:  # The timing may recommend the layout that is not the default.
        other = "tree" if jax.default_backend() == "tpu" else "dense"
        recipes = [*recipes, f"hciae_hast model.sentence_layout={other}"]
    checks = {
        recipe: agreement.start_check(trials.of(recipe, *agreement.SMALL), compilers)
        for recipe in recipes
    }
    say(f"{'Relative error against float32 on the CPU':49}  scores  gradients (limit)")
    rows = [{"recipe": recipe, **row} for recipe, check in checks.items() for row in check()]
    for row in rows:
        errors, verdict = row["errors"], "ok" if row["passed"] else "WRONG"
        limit = row["limits"]["gradients"]
        figures = f"{errors['scores']:7.1e} {errors['gradients']:10.1e} ({limit:.0e})"
        say(f"{row['recipe']:39} {row['precision']:9} {figures}  {verdict}")
    if wrong := [f"{row['recipe']} in {row['precision']}" for row in rows if not row["passed"]]:
        raise UserError(
            f"These devices give wrong results for {', '.join(wrong)}. Do not train on them "
            "until another version of JAX or of their driver passes."
        )
    return rows


def _check_resuming(trials: Trials, folder: Path) -> str:
    if hosts.count() > 1:
        say("Save and resume: skipped, since the hosts share no temporary folder.")
        return "skipped"
    if not resumes_alike(
        trials.of("hciae_hast", *agreement.SMALL, phase="supervised"), folder / "run"
    ):
        raise UserError("A saved state does not resume as it was, so a stopped run would go wrong.")
    say("Save and resume: ok")
    return "passed"


def _show_timing(figures: dict[str, Any]) -> None:
    say(f"HACAN's supervised step at batch {figures['batch_size']}:")
    for row in figures["settings"]:
        rate = row["dialogs_per_second"]
        shown = f"{rate:9,.1f} dialogs/s" if rate else "does not fit in memory"
        say(f"  {row['sentence_layout']:6} {row['precision']:9} {shown}")
    flags = " ".join(f"--config.model.{key}={value}" for key, value in figures["best"].items())
    say(f"The fastest settings are {flags}")
    for recipe, schedule in figures["schedules"].items():
        if hours := schedule["estimated_hours"]:
            say(f"With them, {recipe}'s steps on VisDial v1.0 would take about {hours:,.1f} hours.")
        else:
            say(f"A whole batch of {recipe} does not fit in memory, so `train` will split it.")
