import numpy as np

from tests.reference import START, Dialog, Round, encoders
from tests.reference.layers import linear, lstm
from tests.reference.training import rank


def scores(params, game, settings):
    weights = params["objects"]
    joined = np.hstack([weights["category"]["embedding"][game.categories], game.boxes])
    kernel = np.vstack([weights["from_category"]["kernel"], weights["from_box"]["kernel"]])
    objects = joined @ kernel + weights["from_category"]["bias"]
    pairs = [[*words, answer] for words, answer in zip(game.questions, game.answers, strict=True)]
    if settings.encoder == "hacan":
        regions = objects if game.regions is None else game.regions
        dialog = Dialog(regions, [START], [Round(pair, [], [], 0) for pair in pairs])
        return objects @ list(encoders.hacan(params, dialog, settings))[-1].context
    return linear(weights["output"], np.maximum(objects, 0)) @ _baseline(
        params, game, pairs, settings
    )


def _baseline(params, game, pairs, settings):
    weights, embeddings = params["encoder"], params["embeddings"]
    if settings.encoder == "lstm":
        inputs = embeddings[[word for pair in pairs for word in pair]]
    else:
        inputs = [lstm(weights["question_lstm"], embeddings[pair])[0][-1] for pair in pairs]
    state = lstm(weights["history_lstm"], inputs)[0][-1]
    if game.regions is None:
        return state
    unit = game.regions / np.linalg.norm(game.regions, axis=1, keepdims=True)
    image = np.tanh(linear(weights["regions"]["project"], unit.mean(axis=0)))
    return np.tanh(linear(weights["fusion"], np.concatenate([state, image])))


def tampered_scores(params, game, settings, index, answer):
    answers = [*game.answers[:index], answer, *game.answers[index + 1 :]]
    return scores(params, game._replace(answers=answers), settings)


def advantage(params, game, settings, counts):
    """`counts` says how often training has each answer word."""
    total = 0
    for index, said in enumerate(game.answers):
        total += 1 / rank(scores(params, game, settings), game.target)
        others = {answer: count for answer, count in counts.items() if answer != said}
        for answer, count in others.items():
            tampered = tampered_scores(params, game, settings, index, answer)
            total -= count / sum(others.values()) / rank(tampered, game.target)
    return total / len(game.answers)
