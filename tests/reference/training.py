import numpy as np

from tests.reference.layers import softmax


def n_pair_loss(scores, target, xp=np):
    """Sohn's form: log(1 + the sum over wrong answers of exp(wrong - true))."""
    return xp.log(1 + xp.exp(xp.delete(scores, target) - scores[target]).sum())


def rank(scores, option):
    return 1 + sorted(range(len(scores)), key=lambda other: (-scores[other], other)).index(option)


def advantages(model, dialog, top_k, renormalize):
    """Algorithm 1: each round's mean A(t'), with every tampered dialog built and run anew."""
    gold = model.scores(dialog)
    means = []
    for t, turn in enumerate(dialog.rounds[:-1]):
        p = softmax(gold[t])
        wrong = [
            i
            for i, words in enumerate(turn.options)
            if list(words) != list(turn.options[turn.target])
        ]
        adverse = sorted(wrong, key=lambda i: -p[i])[:top_k]
        p = p / p[adverse].sum() if renormalize else p
        later = range(t + 1, len(dialog.rounds))
        advantage = {u: 1 / rank(gold[u], dialog.rounds[u].target) for u in later}
        for i in adverse:
            rounds = list(dialog.rounds)
            rounds[t] = turn._replace(answer=turn.options[i])
            tampered = model.scores(dialog._replace(rounds=rounds))
            for u in later:
                advantage[u] -= p[i] / rank(tampered[u], rounds[u].target)  # Eq. 10
        means.append(sum(advantage.values()) / len(later))
    return [*means, 0.0]


def hast_objective(model, dialog, means, alpha):
    """The J of Eq. 11-12, which training raises, summed over the dialog's rounds."""
    total, xp = 0, model.xp
    for turn, s, mean in zip(dialog.rounds, model.scores(dialog), means, strict=True):
        log_p = xp.log(softmax(s, xp)[turn.target])
        total += log_p * mean - alpha * n_pair_loss(s, turn.target, xp)
    return total
