"""The classes' text features as a differentiable function of the words before the class name."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property

import torch
from torch import Tensor
from torch.linalg import vector_norm
from torch.nn.functional import normalize

from lightning_tta.encoders.towers import Towers
from lightning_tta.errors import require
from lightning_tta.methods.prompt_baselines.frozen import FrozenLayers
from lightning_tta.methods.prompt_baselines.packing import Pack, pack_prompts

CPU_ROWS, GPU_ROWS = 8, 64  # encoded at once
KEPT_TOKENS = 5120  # in float32, 1.3 GB of a ViT-B text encoder's activations; further ones are computed again
GRADIENT_NORM = 512.0  # of the largest class's gradient as it enters the encoder: the middle of what float16 carries


class Trace:
    """A forward pass that gradients can be taken through, any number of times. It keeps `room` tokens' activations."""

    def __init__(self, encode: Callable[[Tensor, Pack], Tensor], packs: list[Pack], context: Tensor, room: int) -> None:
        self.encode, self.packs, self.context = encode, packs, context.detach().requires_grad_()
        self.parts = []
        for pack in packs:
            room -= pack.tokens.numel()
            # torch's checkpoint would still build a graph, and the process grew half a gigabyte larger with it.
            with torch.set_grad_enabled(room >= 0):
                self.parts.append(encode(self.context, pack))
        self.text = torch.cat(self.parts).detach()  # C × D

    def backward(self, text_gradient: Tensor) -> Tensor:
        """A loss's gradient at the text features (C × D) → its gradient at the context (words × width)."""
        unit = (vector_norm(text_gradient, dim=1).max() / GRADIENT_NORM).clamp(min=1e-20)
        slopes = (text_gradient / unit).split([len(part) for part in self.parts])
        gradient = torch.zeros_like(self.context)
        for pack, part, own in zip(self.packs, self.parts, slopes, strict=True):
            with torch.enable_grad():
                text = part if part.requires_grad else self.encode(self.context, pack)
            gradient += torch.autograd.grad(text, self.context, own, retain_graph=part.requires_grad)[0]
        return unit * gradient


class PromptLearner:
    def __init__(self, towers: Towers, sentences: list[str], opening: str, context: Tensor | None = None) -> None:
        """One sentence for each class. The words of their common `opening` are tuned, from `context` if it is given."""
        require(
            towers.ends_at_end_token,
            f"Prompt tuning needs a causal text encoder that pools at the end token, which {towers.backbone.name} "
            "lacks. Use a backbone such as ViT-B-16.",
        )
        tokens, opening_tokens = towers.tokenizer(sentences), towers.tokenizer([opening])[0]
        shared = int(opening_tokens.argmax())  # the start token and the context
        require(
            shared > 1 and (tokens[:, :shared] == opening_tokens[:shared]).all(),
            f"Prompt tuning needs whole words before the class name, and {sentences[0]!r:.80} has none. "
            "Use --model.prompts=photo, or such a template.",
        )
        self.towers, device = towers, towers.device
        words = towers.model.token_embedding(opening_tokens[1:shared].to(device))
        self.context = words if context is None else context.to(words)
        self.packs = pack_prompts(tokens, shared, CPU_ROWS if device.type == "cpu" else GPU_ROWS, device)
        self.kept_tokens = KEPT_TOKENS * torch.float32.itemsize // towers.dtype.itemsize
        self.layers = FrozenLayers() if device.type == "cpu" and towers.dtype == torch.float32 else nullcontext()

    @cached_property
    def first_trace(self) -> Trace:
        """Of the initial context, where every episode begins."""
        return Trace(self._encode, self.packs, self.context, self.kept_tokens)

    def trace(self, context: Tensor) -> Trace:
        """Of any other context, in the memory that the first trace leaves."""
        room = self.kept_tokens - sum(pack.tokens.numel() for pack in self.packs)
        return Trace(self._encode, self.packs, context, room)

    @torch.no_grad()
    def encode(self, context: Tensor) -> Tensor:
        """words × width → unit features, C × D"""
        return torch.cat([self._encode(context.detach(), pack) for pack in self.packs])

    def _encode(self, context: Tensor, pack: Pack) -> Tensor:
        model = self.towers.model
        words = model.token_embedding(pack.tokens)
        words[:, 1 : 1 + len(context)] = context
        words = words + model.positional_embedding[pack.positions]
        with self.towers.arithmetic(), self.layers:
            features = self.towers.text_features(words, pack.mask.to(words), pack.ends)
        return normalize(features.to(context), dim=-1)
