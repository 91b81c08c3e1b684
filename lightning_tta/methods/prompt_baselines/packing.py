"""Many prompts in few rows, without padding between them and with one copy of their common opening in each row."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

ROW_TOKENS = 96  # shorter rows repeat the opening more often, and longer ones spend more on masked attention
SHARED = -1  # the owner of the opening's tokens, and of the padding that ends a row


@dataclass(frozen=True)
class Pack:
    """A token sees the opening and its own prompt's earlier tokens, so each prompt is encoded as if it were alone."""

    tokens: Tensor  # rows × length
    positions: Tensor  # rows × length, each token's place in its own prompt
    mask: Tensor  # rows × 1 × length × length, added to the attention scores
    ends: Tensor  # the place of each prompt's end token among the rows × length


def pack_prompts(tokens: Tensor, opening: int, rows_at_once: int, device: torch.device) -> list[Pack]:
    """Padded prompts (C × length) whose first `opening` tokens are the same → packs that keep their order."""
    positions = torch.arange(tokens.shape[1]).expand_as(tokens)
    is_end = positions == tokens.argmax(dim=1, keepdim=True)
    own = (positions >= opening) & (positions <= tokens.argmax(dim=1, keepdim=True))
    owners = torch.arange(len(tokens))[:, None].expand_as(tokens)
    fields = torch.stack([tokens, positions, owners, is_end], dim=-1)
    shared = fields[0, :opening].index_fill(1, torch.tensor(2), SHARED)

    lengths, total = own.sum(dim=1), int(own.sum())
    row_of = (lengths.cumsum(dim=0) - lengths) * math.ceil(total / ROW_TOKENS) // total
    counts = row_of.unique_consecutive(return_counts=True)[1].tolist()
    rows = [torch.cat([shared, each[kept]]) for each, kept in zip(fields.split(counts), own.split(counts), strict=True)]
    return [_pack(rows[at : at + rows_at_once], device) for at in range(0, len(rows), rows_at_once)]


def _pack(rows: list[Tensor], device: torch.device) -> Pack:
    tokens, positions, owners, is_end = pad_sequence(rows, True, SHARED).to(device).unbind(dim=-1)
    seen = (owners[:, None] == SHARED) | (owners[:, None] == owners[:, :, None])
    mask = torch.where(seen.tril(), 0.0, -torch.inf)[:, None]
    return Pack(tokens.clamp(min=0), positions.clamp(min=0), mask, (is_end.flatten() == 1).nonzero()[:, 0])
