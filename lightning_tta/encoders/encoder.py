"""A frozen CLIP behind the feature store. The model is loaded only when something has to be encoded."""

import struct
from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor
from tqdm.auto import tqdm

from lightning_tta.encoders.backbone import Backbone
from lightning_tta.encoders.digests import content_digests
from lightning_tta.encoders.store import Store, key_of
from lightning_tta.encoders.towers import Towers
from lightning_tta.errors import log, require

Precision = Literal["auto", "float32", "float16", "bfloat16"]
GPU_BATCH = 256
CPU_BATCHES = {"ViT-B-32": 32, "RN50": 4}  # larger ones leave the cache and gain nothing
CPU_BATCH = 8
TOKENS_PER_IMAGE = 200  # sizes text batches from the images' batch size


class Encoder:
    def __init__(
        self, backbone: Backbone, store: Store, device: torch.device, precision: Precision, batch_size: int | None
    ) -> None:
        self.backbone, self.store, self.device = backbone, store, device
        self.precision = ("float32" if device.type == "cpu" else "float16") if precision == "auto" else precision
        on_cpu = CPU_BATCHES.get(backbone.name.partition(":")[0], CPU_BATCH)
        self.batch_size = batch_size or (on_cpu if device.type == "cpu" else GPU_BATCH)
        self.encoded_images = self.encoded_texts = 0

    @cached_property
    def towers(self) -> Towers:
        return Towers(self.backbone, self.device, getattr(torch, self.precision))

    @cached_property
    def model_identity(self) -> bytes:
        """A digest of the weights, the architecture and the preprocessing."""
        with self.store.shelf("digests", "weights") as memory:
            files = content_digests(self.backbone.files, memory)
        architecture = self.backbone.architecture if self.backbone.source else None  # otherwise among the files
        return key_of(files, architecture, self.backbone.preprocessing)

    @cached_property
    def identity(self) -> bytes:
        """A digest of all that makes this encoder's features what they are."""
        return key_of(self.model_identity, self.precision)

    @cached_property
    def scale(self) -> float:
        """The checkpoint's logit scale, the inverse of its temperature."""
        with self.store.shelf("scale") as shelf:
            value = shelf.get(self.identity)
            if value is None:
                value = struct.pack("<d", self.towers.model.logit_scale.exp().item())
                shelf.put([(self.identity, value)])
        return struct.unpack("<d", value)[0]

    @torch.no_grad()
    def encode_text(self, sentences: Sequence[str], context: Tensor | None = None) -> Tensor:
        """Unit features of the sentences, n × D. `context` replaces the embeddings of their first words."""
        keys = {sentence: key_of(sentence) for sentence in sentences}
        with self.store.shelf("text", self.identity, None if context is None else context.tolist()) as shelf:
            values = {sentence: value for sentence, key in keys.items() if (value := shelf.get(key))}
            missing = [sentence for sentence in keys if sentence not in values]
            if missing:
                tokens = self._tokenize(missing, context)
                batches = self._text_batches(tokens)
                for batch in tqdm(batches, "Encoding prompts", leave=False, delay=2, disable=None):
                    features = self.as_bytes(self.towers.encode_tokens(tokens[batch], context))
                    fresh = dict(zip((missing[row] for row in batch), features, strict=True))
                    shelf.put((keys[sentence], value) for sentence, value in fresh.items())
                    values |= fresh
                self.encoded_texts += len(missing)
        return from_bytes([values[sentence] for sentence in sentences], torch.float32).to(self.device)

    def encode_images(self, images: Tensor) -> Tensor:
        """Unit features of standardised images, n × D, in batches that fit the device's free memory."""
        while True:
            try:
                features = torch.cat([self.towers.encode_images(batch) for batch in images.split(self.batch_size)])
            except torch.OutOfMemoryError:
                require(self.batch_size > 1, f"{self.device} lacks the memory for one image. Use another device.")
                self.batch_size //= 2
            else:
                self.encoded_images += len(images)
                return features

    def as_bytes(self, features: Tensor) -> list[bytes]:
        """Each row as the store keeps it."""
        features = features.cpu()
        remedy = "Use --model.precision=float32, or check the weights."
        require(features.isfinite().all(), f"{self.backbone.name} gave NaN features in {self.precision}. {remedy}")
        return [row.tobytes() for row in features.numpy()]

    def _tokenize(self, sentences: list[str], context: Tensor | None) -> Tensor:
        towers = self.towers
        require(
            context is None
            or (towers.ends_at_end_token and context.shape[1] == towers.model.token_embedding.embedding_dim),
            f"This CoOp context does not fit {self.backbone.name}'s text encoder. Use the backbone it was trained on.",
        )
        tokens = towers.tokenizer(sentences)
        full = (tokens.argmax(dim=1) == tokens.shape[1] - 1).nonzero() if towers.ends_at_end_token else []
        if len(full):
            example = sentences[int(full[0][0])]
            log.warning(f"{len(full)} prompts reach the {tokens.shape[1]}-token limit and end there: {example:.60}...")
        return tokens

    def _text_batches(self, tokens: Tensor) -> list[list[int]]:
        """Rows grouped by length, so that little padding is encoded."""
        lengths = (tokens.argmax(dim=1) + 1).tolist()
        if not self.towers.ends_at_end_token:
            lengths = [tokens.shape[1]] * len(tokens)
        batches: list[list[int]] = [[]]
        for row in sorted(range(len(tokens)), key=lengths.__getitem__):
            if (len(batches[-1]) + 1) * lengths[row] > self.batch_size * TOKENS_PER_IMAGE and batches[-1]:
                batches.append([])
            batches[-1].append(row)
        return batches


def from_bytes(rows: list[bytes], dtype: torch.dtype) -> Tensor:
    return torch.frombuffer(bytearray().join(rows), dtype=dtype).view(len(rows), -1)
