"""The processes of a run."""

from dataclasses import dataclass
from typing import Any, TypeVar

from torch import distributed

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    count: int = 1

    def exchange(self, value: T) -> list[T]:
        """Every process's value, by rank. All of them must call it."""
        if self.count == 1:
            return [value]
        values: list[Any] = [None] * self.count
        try:
            distributed.all_gather_object(values, value)
        except RuntimeError as error:
            remedy = "Repeat the command with the same --output to resume."
            raise ConnectionError(
                f"Rank {self.rank} lost the run's other processes ({error!s:.200}). {remedy}"
            ) from error
        return values
