"""A frozen vision transformer in pieces, for methods that alter its blocks. Tokens are n × length × width."""

from copy import deepcopy
from typing import Any

import open_clip
import torch
from torch import Tensor
from torch.nn.functional import linear, normalize, scaled_dot_product_attention

from lightning_tta.encoders.backbone import Backbone
from lightning_tta.encoders.encoder import Encoder
from lightning_tta.encoders.towers import pools_class_token
from lightning_tta.errors import require

NOT_A_VIT = "This method alters CLIP's vision transformer, which {} lacks. Use ViT-B-16 or another plain ViT."


def vit_depth(backbone: Backbone) -> int:
    """The number of blocks, found without the weights. Other kinds of encoder are refused."""
    vision = open_clip.get_model_config(backbone.architecture)["vision_cfg"]
    depth = vision.get("layers", open_clip.CLIPVisionCfg.layers)
    require(isinstance(depth, int) and not vision.get("timm_model_name"), NOT_A_VIT.format(backbone.name))
    return depth


class ViT:
    """All but `features` runs inside `arithmetic()`, and so do the functions below."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder, self._visual = encoder, encoder.towers.model.visual
        require(pools_class_token(self._visual), NOT_A_VIT.format(encoder.backbone.name))
        self.blocks, self.width = list(self._visual.transformer.resblocks), self._visual.transformer.width
        self.arithmetic = encoder.towers.arithmetic
        self._last_norm, self._projection = deepcopy(self._visual.ln_post).float(), self._visual.proj.float()

    def embed(self, views: Tensor) -> Tensor:
        """Standardised views, n × 3 × height × width → the first block's tokens. The views count as encoded."""
        self._encoder.encoded_images += len(views)
        return self._visual._embeds(views.contiguous(memory_format=torch.channels_last))

    def features(self, class_tokens: Tensor) -> Tensor:
        """The last block's class tokens, … × width → unit features in float32, … × D."""
        return normalize(self._last_norm(class_tokens.float()) @ self._projection, dim=-1)


def project(block: Any, normed: Tensor, queries: int) -> tuple[Tensor, Tensor, Tensor]:
    """The queries of the first so many tokens, and the keys and values of all."""
    weight, bias, width = block.attn.in_proj_weight, block.attn.in_proj_bias, normed.shape[-1]
    keys, values = linear(normed, weight[width:], bias[width:]).chunk(2, dim=-1)
    return linear(normed[:, :queries], weight[:width], bias[:width]), keys, values


def by_head(block: Any, projected: Tensor) -> Tensor:
    """n × length × width → n × heads × length × (width / heads)"""
    return projected.unflatten(-1, (block.attn.num_heads, -1)).transpose(1, 2)


def attend(block: Any, tokens: Tensor, queries: Tensor, keys: Tensor, values: Tensor, mask: Any = None) -> Tensor:
    """The tokens that have a query, after the block's first half. `mask` is added to the attention's logits."""
    mixed = scaled_dot_product_attention(by_head(block, queries), by_head(block, keys), by_head(block, values), mask)
    return tokens[:, : queries.shape[1]] + block.ls_1(block.attn.out_proj(mixed.transpose(1, 2).flatten(2)))


def feed_forward(block: Any, tokens: Tensor) -> Tensor:
    """The block's second half."""
    return tokens + block.ls_2(block.mlp(block.ln_2(tokens)))
