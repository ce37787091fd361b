"""`chat`: a question on each line of standard input, and the best answers to it."""

import argparse
import functools
import io
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import hast_jax
from hast_jax.api.conversation import Conversation
from hast_jax.api.pretrained_model import FreeConversation
from hast_jax.core.console import say
from hast_jax.core.streams import write_output
from hast_jax.errors import UserError
from hast_jax.extraction.photos import users_photo
from hast_jax.pretrained.chat_model import DEFAULT_MODEL

if TYPE_CHECKING:
    from hast_jax.api.model import Model

HELP = "Ask a question, or type /correct [ROUND:] ANSWER, /history, /undo or /quit."
_LOADING_FLAGS = "source_dir", "data_dir", "features", "version", "weights", "phase", "checkpoint"
_RUN_FLAGS = *_LOADING_FLAGS, "split", "image_id", "top"
_TOP = 5

type Answerer = Callable[[str], None]


def run(arguments: argparse.Namespace) -> None:
    talk, answer = (_with_run if arguments.workdir else _with_pretrained)(arguments)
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
            answer(line.strip())
        else:
            say(HELP)


def _with_run(arguments: argparse.Namespace) -> tuple[Conversation, Answerer]:
    if arguments.model:
        raise UserError("Give --workdir for a run, or --model for a published model, but not both.")
    model = hast_jax.load(
        arguments.workdir, **{own: vars(arguments)[own] for own in _LOADING_FLAGS}
    )
    if model.run.record.features.width and arguments.image is None and arguments.image_id is None:
        raise UserError("Name the image with --image or --image_id.")
    talk = model.conversation(
        arguments.image,
        image_id=arguments.image_id,
        split=arguments.split,
        caption=arguments.caption,
    )
    say(f"Answering with {model.run.choice}.")
    if not isinstance(talk, FreeConversation):
        return talk, functools.partial(_list_best, model, talk, arguments.top or _TOP)
    if arguments.top:
        raise UserError("A vlm run writes one answer. Drop --top.")
    return talk, functools.partial(_stream, talk)


def _with_pretrained(arguments: argparse.Namespace) -> tuple[Conversation, Answerer]:
    for flag in _RUN_FLAGS:
        if vars(arguments)[flag] not in (None, "", "best"):
            raise UserError(f"--{flag} is for a run. Name that run with --workdir.")
    if not (arguments.image or arguments.model):
        raise UserError("Name a photo with --image, or a run with --workdir.")
    # A photo that cannot be read is refused before the download.
    photo, name = arguments.image and users_photo(arguments.image), arguments.model or DEFAULT_MODEL
    talk = hast_jax.load_pretrained(name).conversation(photo, caption=arguments.caption)
    say(f"Answering with {name}.")
    return talk, functools.partial(_stream, talk)


def _next_line(round_id: int) -> str:
    if sys.stdin.isatty():
        print(f"{round_id}> ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline()


def _list_best(model: Model, talk: Conversation, top: int, question: str) -> None:
    words = model.words(question, "questions")
    tokenizer = model.run.record.tokenizer
    if unknown := [
        word[:40] for word in tokenizer.unknown_words(question, "questions", len(words))
    ]:
        say(f"Unknown words: {', '.join(dict.fromkeys(unknown)):.400}")
    if len(tokenizer.split(question, "questions")) > len(words):
        say(f"Only the first {len(words)} words are read.")
    answers = talk.ask(question, top)
    write_output(f"Q{len(talk.history)}: {question}\n")
    for answer in answers:
        write_output(f"  {answer.probability:6.1%}  {answer.text}\n")


def _stream(talk: FreeConversation, question: str) -> None:
    try:
        pieces = talk.stream(question)
    except UserError as error:  # One question that is too long should not end the chat.
        say(str(error))
        return
    if talk.forgotten_rounds:
        say(f"The model no longer sees the first {talk.forgotten_rounds} rounds.")
    write_output(f"Q{len(talk.history) + 1}: {question}\n  ")
    for piece in pieces:
        write_output(piece.replace("\n", "\n  "))
    write_output("\n")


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
