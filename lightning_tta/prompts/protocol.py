"""What a language model is asked for a bank, and what it must answer. After A²Memory's Appendix A.1."""

import json
import re
from functools import cache
from typing import Any

from open_clip.tokenizer import SimpleTokenizer

from lightning_tta.data.classnames import comparable, readable

MAX_TOKENS = 75  # CLIP's 77, less the start and end tokens
ROLE = "You know how things look in photographs, and you help to build image classifiers. Answer with JSON alone."
ATTRIBUTES_TASK = """\
Name {count} visual attributes that apply to all the classes below and help to tell them apart in an image.
Choose what can be seen, such as form, colour, surface, proportions, parts and markings, and what stays the same \
under other lighting, backgrounds and viewpoints. Give each a short title of its own.
Answer as {{"attributes": ["title", ...]}}, with exactly {count} titles."""
DESCRIPTIONS_TASK = """\
For each attribute below, write one sentence on how it looks in images of the class.
Give concrete details that a photo would show under most conditions, above all those that set the class apart.
Every sentence must contain the class name exactly as given and have at most 35 words. Word each one differently, \
following no template.
Answer as {"descriptions": {"attribute": "sentence", ...}}, with the attributes' titles as the keys."""
NAMESAKE_HINT = "\nAnother class has the same name. Take this one's sense from its neighbours in the list of classes."

Messages = list[dict[str, str]]


class BadReply(ValueError):
    """Its message tells the language model, and then the user, what was wrong."""


def attributes_request(classnames: list[str], count: int) -> Messages:
    return _request(ATTRIBUTES_TASK.format(count=count), classes=list(map(readable, classnames)), count=count)


def descriptions_request(classnames: list[str], row: int, attributes: list[str], has_namesake: bool) -> Messages:
    given = {"class_name": readable(classnames[row]), "attributes": attributes}
    if not has_namesake:
        return _request(DESCRIPTIONS_TASK, **given)
    neighbours = classnames[max(row - 2, 0) : row] + classnames[row + 1 : row + 3]
    return _request(DESCRIPTIONS_TASK + NAMESAKE_HINT, **given, neighbours=list(map(readable, neighbours)))


def checked_attributes(reply: dict[str, Any], count: int) -> list[str]:
    titles = reply.get("attributes")
    if not isinstance(titles, list) or len(titles) != count:
        raise BadReply(f"`attributes` must be a list of exactly {count} titles")
    return _distinct_texts(titles, "title")


def checked_descriptions(reply: dict[str, Any], classname: str, attributes: list[str]) -> list[str]:
    """The sentences, in the order of the attributes."""
    given, titles = reply.get("descriptions"), list(map(comparable, attributes))
    if not isinstance(given, dict) or sorted(map(comparable, given)) != sorted(titles):
        raise BadReply(f"`descriptions` must map exactly the {len(titles)} attributes to sentences")
    by_title = {comparable(title): sentence for title, sentence in given.items()}
    sentences = _distinct_texts([by_title[title] for title in titles], "sentence")
    for attribute, sentence in zip(attributes, sentences, strict=True):
        if not names_class(sentence, classname):
            raise BadReply(f"the sentence on {attribute!r} must contain {readable(classname)!r}")
        if token_count(sentence) > MAX_TOKENS:
            raise BadReply(f"the sentence on {attribute!r} is too long for CLIP's 77 tokens")
    return sentences


def names_class(sentence: str, classname: str) -> bool:
    """Whether it holds the name or its plural. A remark in brackets, as in "kite (bird)", may be left out."""
    words = re.split(r"[ -]+", re.sub(r"(?<=.) \([^()]*\)$", "", comparable(classname)))
    name = "[ -]+".join(map(re.escape, words))
    return bool(re.search(rf"(?<![a-z0-9]){name}(e?s)?(?![a-z0-9])", comparable(sentence)))


def token_count(text: str) -> int:
    return len(_tokenizer().encode(text))


@cache
def _tokenizer() -> SimpleTokenizer:
    return SimpleTokenizer()


def _request(task: str, **given: Any) -> Messages:
    content = f"{task}\n\n{json.dumps(given, ensure_ascii=False)}"
    return [{"role": "system", "content": ROLE}, {"role": "user", "content": content}]


def _distinct_texts(values: list[Any], kind: str) -> list[str]:
    texts = [" ".join(value.split()) if isinstance(value, str) else "" for value in values]
    if not all(text and text.isprintable() for text in texts):
        raise BadReply(f"every {kind} must be plain text, and none empty")
    if len(set(map(comparable, texts))) < len(texts):
        raise BadReply(f"no {kind} may be repeated")
    return texts
