"""`chat`: a question on each line of standard input, and the best answers to it."""

import argparse
import io
import sys

from hast_jax.api.conversation import Conversation
from hast_jax.api.model import Model
from hast_jax.api.request import Request
from hast_jax.core.console import say
from hast_jax.core.keys import assemble
from hast_jax.core.streams import write_output
from hast_jax.errors import UserError

HELP = "Ask a question, or type /correct [ROUND:] ANSWER, /history, /undo or /quit."


def run(arguments: argparse.Namespace) -> None:
    options = arguments.phase, arguments.checkpoint, arguments.weights
    model = Model(arguments.workdir, *options, **assemble(Request, arguments).data._asdict())
    if model.run.record.features.width and arguments.image is None and arguments.image_id is None:
        raise UserError("Name the image with --image or --image_id.")
    talk = model.conversation(
        arguments.image,
        image_id=arguments.image_id,
        split=arguments.split,
        caption=arguments.caption,
    )
    say(f"Answering with {model.run.choice}.")
    say(f"Caption: {talk.caption}" if talk.caption else "No caption; --caption gives one.")
    say(HELP)
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="replace")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    while (line := _next_line(len(talk.history) + 1)) and line.strip() != "/quit":
        if line.lstrip().startswith("/"):
            _obey(talk, line.strip())
        elif line.strip():
            _answer(model, talk, line.strip(), arguments.top)
        else:
            say(HELP)


def _next_line(round_id: int) -> str:
    if sys.stdin.isatty():
        print(f"{round_id}> ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline()


def _answer(model: Model, talk: Conversation, question: str, top: int) -> None:
    words = model.words(question, "questions")
    tokenizer = model.run.record.tokenizer
    if unknown := [word[:40] for word in tokenizer.unknown_words(question, "questions")]:
        say(f"Unknown words: {', '.join(dict.fromkeys(unknown)):.400}")
    if len(tokenizer.split(question, "questions")) > len(words):
        say(f"Only the first {len(words)} words are read.")
    answers = talk.ask(question, top)
    write_output(f"Q{len(talk.history)}: {question}\n")
    for answer in answers:
        write_output(f"  {answer.probability:6.1%}  {answer.text}\n")


def _obey(talk: Conversation, line: str) -> None:
    command, _, text = line.partition(" ")
    number, colon, answer = text.partition(": ")
    numbered = colon and number.strip().isdecimal() and len(number) < 9
    if command == "/correct" and text.strip():
        try:
            talk.correct(*(int(number), answer.strip()) if numbered else (len(talk.history), text))
        except UserError as error:
            say(str(error))
            return
    elif command == "/undo":
        del talk.history[-1:]
    elif command != "/history":
        say(HELP)
        return
    for round_id, (question, answer) in enumerate(talk.history, start=1):
        write_output(f"{round_id}: {question} | {answer}\n")
