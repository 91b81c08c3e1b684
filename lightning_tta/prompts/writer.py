"""Writing a bank with a language model, in a way that an interruption cannot spoil."""

import json
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from tqdm.auto import tqdm

from lightning_tta.data.classnames import comparable
from lightning_tta.errors import InputError, log, require
from lightning_tta.files import read_json, write_text
from lightning_tta.prompts import protocol
from lightning_tta.prompts.bank import Bank
from lightning_tta.prompts.endpoint import Endpoint
from lightning_tta.prompts.protocol import BadReply

FORMAT_VERSION = 1
MAX_NAME_TOKENS = 50
HOPELESS_FAILURES = 10  # so many failed classes, if they are also the majority, end the run before it costs more


class BankWriter:
    """Checked replies wait in the folder OUTPUT.partial, a file each, until every class has one."""

    def __init__(self, classnames: list[str], count: int, output: Path, endpoint: Endpoint) -> None:
        require(output.suffix.lower() == ".json", f"A bank is a .json file, which {output} is not. Change --output.")
        for name in classnames:
            fits = comparable(name).isprintable() and 0 < protocol.token_count(comparable(name)) <= MAX_NAME_TOKENS
            require(fits, f"The class name {name!r:.80} cannot stand in one of CLIP's sentences. Shorten or retype it.")
        self.classnames, self.count, self.output, self.endpoint = classnames, count, output, endpoint
        self.folder = output.with_name(f"{output.name}.partial")
        self._occurrences = Counter(map(comparable, classnames))
        self._llms: set[str] = set()
        self._require_no_bank()

    def write(self, workers: int) -> None:
        if repeated := [name for name, times in self._occurrences.items() if times > 1]:
            log.warning(f"Several classes share a name, so check that each is described in its own sense: {repeated}")
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(self.folder / ".lock", timeout=0):
                attributes = self._attributes()
                descriptions = self._all_descriptions(attributes, workers)
                llms = " and ".join(sorted(self._llms))
                source = f"Model-written by {llms}, by the two-stage protocol of A2Memory's Appendix A.1."
                self._require_no_bank()
                Bank(self.classnames, descriptions, attributes, source).write(self.output)
        except Timeout as error:
            raise InputError(f"Another run is writing {self.output}. Wait, or choose another --output.") from error
        for part in ("attributes", *range(len(self.classnames))):
            self._path(part).unlink(missing_ok=True)
        (self.folder / ".lock").unlink(missing_ok=True)
        with suppress(OSError):  # something else was put there
            self.folder.rmdir()

    def _attributes(self) -> list[str]:
        """Stage 1."""
        check = partial(protocol.checked_attributes, count=self.count)
        try:
            if not self._path("attributes").exists():
                titles = self.endpoint.ask(protocol.attributes_request(self.classnames, self.count), check)
                self._save("attributes", classnames=self.classnames, attributes=titles)
        except BadReply as fault:
            raise InputError(f"{self.endpoint.llm} gave no usable attributes: {fault}. Try another --llm.") from fault
        with suppress(BadReply):
            saved = self._load("attributes")
            if saved.get("classnames") == self.classnames:
                return check(saved)
        remedy = "Repeat its command to resume it, or choose another --output."
        raise InputError(f"{self.folder} holds an unfinished bank for other classes or attributes. {remedy}")

    def _all_descriptions(self, attributes: list[str], workers: int) -> list[list[str]]:
        """Stage 2."""
        rows, done, faults = range(len(self.classnames)), dict[int, list[str]](), dict[int, BadReply]()
        pool = ThreadPoolExecutor(workers)
        try:
            futures = {pool.submit(self._descriptions, row, attributes): row for row in rows}
            for future in tqdm(as_completed(futures), "Describing classes", len(rows), disable=None):
                try:
                    done[futures[future]] = future.result()
                except BadReply as fault:
                    faults[futures[future]] = fault
                if len(faults) >= max(HOPELESS_FAILURES, len(done)):
                    break
        except InputError as error:
            raise InputError(f"{error} The same command resumes from {self.folder}.") from None
        finally:
            self.endpoint.stopping.set()
            pool.shutdown(cancel_futures=True)  # replies that are on their way are still kept
        if faults:
            first = min(faults)
            raise InputError(
                f"{len(faults)} classes got no usable reply, such as {self.classnames[first]!r}: {faults[first]}. "
                f"No bank was written. Run again, perhaps with another --llm; finished classes wait in {self.folder}."
            )
        return [done[row] for row in rows]

    def _descriptions(self, row: int, attributes: list[str]) -> list[str]:
        name = self.classnames[row]
        check = partial(protocol.checked_descriptions, classname=name, attributes=attributes)
        with suppress(BadReply, FileNotFoundError, InputError):  # a damaged file is asked for again
            return check(self._load(row))
        has_namesake = self._occurrences[comparable(name)] > 1
        request = protocol.descriptions_request(self.classnames, row, attributes, has_namesake)
        sentences = self.endpoint.ask(request, check)
        self._save(row, descriptions=dict(zip(attributes, sentences, strict=True)))
        return sentences

    def _path(self, part: int | str) -> Path:
        return self.folder / f"{part}.json"

    def _save(self, part: int | str, **content: Any) -> None:
        self._llms.add(self.endpoint.llm)
        write_text(self._path(part), json.dumps({"format_version": FORMAT_VERSION, "llm": self.endpoint.llm} | content))

    def _load(self, part: int | str) -> dict[str, Any]:
        saved = read_json(self._path(part))
        ours = isinstance(saved, dict) and saved.get("format_version") == FORMAT_VERSION and "llm" in saved
        require(ours, f"{self._path(part)} is damaged or from another version. Move {self.folder} away.")
        self._llms.add(str(saved["llm"]))
        return saved

    def _require_no_bank(self) -> None:
        require(not os.path.lexists(self.output), f"{self.output} already exists. Choose another --output.")
