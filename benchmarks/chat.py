"""Times 25 turns with each untrained model at the paper's size: `[CONFIG ...] --config.KEY=VALUE`.

An untrained generative model ends no answer early, which is its slowest case.
"""

import json
import statistics
import sys
import tempfile
import time

import hast_jax
from hast_jax.api.model import Model
from hast_jax.core import runtime
from hast_jax.core.padding import NONE
from hast_jax.data.split import Split
from hast_jax.recipes.assembly import build_model
from hast_jax.recipes.loading import load_settings
from hast_jax.runs.run_folder import RunFolder
from hast_jax.training.initialization import initial_params
from hast_jax.training.run_plan import plan_run

CONFIGS = ["hacan_hast", "hciae_hast", "late_fusion", "synergistic", "synergistic_generative"]
TURNS = 25


def measure(config: str, flags: list[str], run: RunFolder) -> dict[str, float]:
    record, phases, val = plan_run(load_settings(config, flags), run)
    model = build_model(record.settings, record.tokenizer)
    run.write(record, phases[0].split.training_answers())
    params = initial_params(model, record.settings, val)
    stages: list[dict[str, float]] = [{}] * (1 + record.settings.model.reranker)
    run.checkpoints("joint").save_params("best", 1, params, val=stages)

    loaded = hast_jax.load(run.path)
    talk, seconds = loaded.conversation(features=val.image(0)), []
    for index in range(1 + TURNS):
        dialog, start = val.dialog(index), time.perf_counter()
        talk.ask(val.question_texts[dialog.questions[0]])
        seconds.append(time.perf_counter() - start)
        talk.correct(index + 1, val.answer_texts[dialog.answers[0]])
    first, *later = seconds
    return {
        "first_s": first,
        "median_ms": 1000 * statistics.median(later),
        "slowest_ms": 1000 * max(later),
        "new_options_ms": scoring_ms(loaded, val),
        "seen_options_ms": scoring_ms(loaded, val),
    }


def scoring_ms(model: Model, val: Split) -> float:
    """Returns the median time of `talk.scores` on each round's options, in three val dialogs."""
    seconds = []
    for index in range(3):
        talk, dialog = model.conversation(features=val.image(index)), val.dialog(index)
        for question, answer, options in zip(
            dialog.questions, dialog.answers, dialog.options, strict=True
        ):
            asked, start = val.question_texts[question], time.perf_counter()
            talk.scores(asked, [val.answer_texts[own] for own in options if own != NONE])
            seconds.append(time.perf_counter() - start)
            talk.history.append((asked, val.answer_texts[answer]))
    return 1000 * statistics.median(seconds)


def main() -> None:
    runtime.configure()
    flags = [argument for argument in sys.argv[1:] if argument.startswith("-")]
    for config in [name for name in sys.argv[1:] if name not in flags] or CONFIGS:
        with tempfile.TemporaryDirectory() as folder:
            figures = measure(config, flags, RunFolder(folder))
        print(
            json.dumps({"config": config} | {key: round(figures[key], 1) for key in figures}),
            flush=True,
        )


if __name__ == "__main__":
    main()
