"""A language model behind an OpenAI-compatible endpoint."""

import json
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import urlsplit

from lightning_tta.errors import InputError, require
from lightning_tta.prompts.protocol import BadReply, Messages

T = TypeVar("T")
KEY_VARIABLE = "OPENAI_API_KEY"
OPENAI_URL = "https://api.openai.com/v1"
NO_KEY = "none"  # the client insists on one, and a local server ignores it


class Endpoint:
    def __init__(self, llm: str, base_url: str | None, retries: int, timeout: float) -> None:
        try:
            import openai
        except ImportError as error:
            raise InputError("This needs the openai package. Run: pip install openai") from error
        self.llm, self.retries, self._openai = llm, retries, openai
        self.url = _checked_url(base_url or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL)
        self._key = key = os.environ.get(KEY_VARIABLE, "").strip()
        require(key or self.url != OPENAI_URL, f"Set {KEY_VARIABLE}, or give a local server with --base_url.")
        require(key.isascii() and key.isprintable(), f"{KEY_VARIABLE} holds characters that no key has. Set it again.")
        # The client retries failed connections, rate limits and server errors, waiting longer each time.
        self._client = openai.OpenAI(api_key=key or NO_KEY, base_url=self.url, max_retries=retries, timeout=timeout)
        self.stopping = threading.Event()

    def ask(self, request: Messages, check: Callable[[dict[str, Any]], T]) -> T:
        """What `check` makes of the reply's JSON object. After a bad reply, ask again and say what was wrong."""
        messages, retries = request, self.retries
        while True:
            text = ""
            try:
                text = self._complete(messages)
                return check(_object_in(text))
            except BadReply as fault:
                if not retries or self.stopping.is_set():
                    raise
                correction = {"role": "user", "content": f"That cannot be used: {fault}. Give the whole answer again."}
                messages = [*request, {"role": "assistant", "content": text}, correction] if text else request
                retries -= 1

    def _complete(self, messages: Any) -> str:
        try:
            choice = self._client.chat.completions.create(model=self.llm, messages=messages).choices[0]
            text = (choice.message.content or "").encode(errors="replace").decode()
        except self._openai.OpenAIError as error:
            raise InputError(self._explained(error)) from None  # the cause may quote the key
        except (AttributeError, LookupError, TypeError, ValueError):  # the client does not validate what it receives
            raise BadReply("the reply must be a chat completion") from None
        if choice.finish_reason in ("length", "content_filter"):
            raise BadReply(f"the reply was cut short ({choice.finish_reason})")
        return text

    def _explained(self, error: Exception) -> str:
        if isinstance(error, self._openai.APIConnectionError):
            return f"No answer from {self.url} ({error}) Check --base_url and the server, or raise --timeout."
        if isinstance(error, self._openai.AuthenticationError | self._openai.PermissionDeniedError):
            return f"{self.url} refused access. Set {KEY_VARIABLE} to a key that may use {self.llm}."
        said = str(error).replace(self._key, "[key]") if self._key else str(error)
        return f"{self.url} failed ({said:.300}). Check --llm and --base_url, or wait and lower --workers."


def _checked_url(url: str) -> str:
    remedy = f"Give one like http://localhost:8000/v1, and put any key in {KEY_VARIABLE}."
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable()
    except ValueError:
        usable = False
    require(usable and "@" not in parts.netloc and not parts.query, f"The base URL is not a plain address. {remedy}")
    return url.rstrip("/")


def _object_in(text: str) -> dict[str, Any]:
    """Models often put a code fence, a remark or their reasoning around it."""
    answer = text.rpartition("</think>")[2]
    try:
        return json.loads(answer[answer.index("{") : answer.rindex("}") + 1])
    except (RecursionError, ValueError):
        raise BadReply("the reply must be one whole JSON object") from None
