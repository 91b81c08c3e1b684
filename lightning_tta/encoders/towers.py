"""A loaded CLIP model, with exact shortcuts wherever its architecture allows them."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from itertools import pairwise
from typing import Any

import open_clip
import torch
from open_clip.modified_resnet import ModifiedResNet
from open_clip.transform import PreprocessCfg, image_transform_v2
from open_clip.transformer import QuickGELU, ResidualAttentionBlock, VisionTransformer
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch.nn.utils import fuse_conv_bn_eval
from torchvision.transforms import Compose
from torchvision.transforms.v2.functional import pil_to_tensor

from lightning_tta.data.views import Pixels
from lightning_tta.encoders.backbone import Backbone
from lightning_tta.errors import InputError
from lightning_tta.linear import FastLinear

QUICK_GELU_SLOPE = 1.702


class Towers:
    def __init__(self, backbone: Backbone, device: torch.device, dtype: torch.dtype) -> None:
        self.backbone, self.device, self.dtype = backbone, device, dtype
        self.model = backbone.load()
        _fold_quick_gelu(self.model)
        if isinstance(self.model.visual, ModifiedResNet):
            _fold_batch_norms(self.model.visual)
        if dtype != torch.float32:
            # Autocast would copy them at each call. The text tower stays in float32, since its words can be tuned.
            open_clip.convert_weights_to_lp(self.model.visual, dtype)
        self.model.to(device, memory_format=torch.channels_last).requires_grad_(False)

        config = PreprocessCfg(**open_clip.get_model_preprocess_cfg(self.model))
        self._resize = Compose(image_transform_v2(config, is_train=False).transforms[:-2])  # less the float steps
        mean, std = (255.0 * torch.tensor(levels, device=device).view(3, 1, 1) for levels in (config.mean, config.std))
        self.pixels = Pixels(config.input_size[1:], mean, std)

    @cached_property
    def tokenizer(self) -> Any:
        try:
            return open_clip.get_tokenizer(self.backbone.architecture)
        except (ImportError, OSError) as error:
            remedy = "It needs `pip install transformers` and a download."
            raise InputError(f"Cannot load the tokenizer of {self.backbone.name} ({error}). {remedy}") from error

    @property
    def ends_at_end_token(self) -> bool:
        """Whether the text tower is causal and pools at the end token, so that padding cannot matter."""
        model = self.model
        return type(model) is open_clip.CLIP and model.attn_mask is not None and model.text_pool_type == "argmax"

    def plain_view(self, image: Image.Image) -> Tensor:
        """The model's own resize and crop, as uint8."""
        return pil_to_tensor(self._resize(image))

    def upload(self, images: Tensor) -> Tensor:
        """From pinned memory, the copy to a GPU joins its queue and the host goes on."""
        return (images.pin_memory() if self.device.type == "cuda" else images).to(self.device, non_blocking=True)

    @contextmanager
    def arithmetic(self) -> Iterator[None]:
        """The context in which to run any part of the model."""
        reduced = torch.autocast(self.device.type, self.dtype) if self.dtype != torch.float32 else nullcontext()
        with reduced, FastLinear() if self.device.type == "cpu" else nullcontext():
            yield

    def encode_images(self, images: Tensor) -> Tensor:
        """Standardised images, n × 3 × height × width → unit features, n × D."""
        visual = self.model.visual
        images = images.contiguous(memory_format=torch.channels_last)
        with self.arithmetic():
            if pools_class_token(visual):
                *blocks, last = visual.transformer.resblocks
                tokens = visual._embeds(images)
                for block in blocks:
                    tokens = block(tokens)
                features = visual.ln_post(_first_token_through(last, tokens)) @ visual.proj
            else:
                features = self.model.encode_image(images)
        return normalize(features.float(), dim=-1)

    def encode_tokens(self, tokens: Tensor, context: Tensor | None = None) -> Tensor:
        """Padded tokens on the CPU, n × length → unit features, n × D. `context` replaces the first words."""
        if not self.ends_at_end_token:
            with self.arithmetic():
                return normalize(self.model.encode_text(tokens.to(self.device)).float(), dim=-1)
        ends = tokens.argmax(dim=1)  # the end token has the largest id, whereas the padding's id is also a word's
        words = self.model.token_embedding(tokens[:, : int(ends.max()) + 1].to(self.device))
        if context is not None:
            words[:, 1 : 1 + len(context)] = context.to(words)
        length = words.shape[1]
        words += self.model.positional_embedding[:length]
        places = (torch.arange(len(ends)) * length + ends).to(self.device)
        with self.arithmetic():
            features = self.text_features(words, self.model.attn_mask[:length, :length], places)
        return normalize(features.float(), dim=-1)

    def text_features(self, words: Tensor, mask: Tensor, ends: Tensor) -> Tensor:
        """Word and position embeddings (rows × length × width) → features at the flat places `ends`, not normalised."""
        pooled = self.model.ln_final(self.model.transformer(words, mask).flatten(0, 1)[ends])
        projection = self.model.text_projection
        if projection is None:
            return pooled
        return projection(pooled) if isinstance(projection, nn.Module) else pooled @ projection


def pools_class_token(visual: Any) -> bool:
    return (
        type(visual) is VisionTransformer
        and visual.attn_pool is None
        and visual.pool_type == "tok"
        and type(visual.transformer.resblocks[-1]) is ResidualAttentionBlock
    )


def _first_token_through(block: Any, tokens: Tensor) -> Tensor:
    """The block's output for the class token. The other tokens serve only as keys and values."""
    normed = block.ln_1(tokens)
    first = tokens[:, :1] + block.ls_1(block.attention(normed[:, :1], normed, normed))
    return (first + block.ls_2(block.mlp(block.ln_2(first))))[:, 0]


def _fold_quick_gelu(model: Any) -> None:
    """x·σ(1.702x) = SiLU(1.702x)/1.702, so three passes over the widest activations become one, in place."""
    for block in model.modules():
        if type(block) is ResidualAttentionBlock and isinstance(block.mlp.gelu, QuickGELU):
            for parameter in block.mlp.c_fc.parameters():
                parameter.mul_(QUICK_GELU_SLOPE)
            block.mlp.c_proj.weight.div_(QUICK_GELU_SLOPE)
            block.mlp.gelu = nn.SiLU(inplace=True)


def _fold_batch_norms(resnet: nn.Module) -> None:
    """In open_clip's ResNet, every batch norm is registered right after the convolution that it follows."""
    for parent in list(resnet.modules()):
        children = list(parent.named_children())
        for (conv_name, conv), (norm_name, norm) in pairwise(children):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())
