"""Zero-shot logits that take a class as a mixture of its descriptions."""

import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch.nn.utils.rnn import pad_sequence

from lightning_tta.linear import linear

SHORTLIST = 32
OWN_SHARE = 0.8  # of a sentence, beside its class's mean: one stray description should not win an image


class SentenceMixture:
    """ln mean exp of each class's sentence logits, so that an image need not match every description.

    Only the SHORTLIST classes of highest mean logit get this value. The others keep the mean, its lower bound.
    """

    def __init__(self, text: list[Tensor], scale: float) -> None:
        text = [normalize(each.mean(dim=0).lerp(each, OWN_SHARE), dim=1) for each in text]
        self.sentences = scale * pad_sequence(text, batch_first=True)  # C × L × D
        self.means = scale * torch.stack([each.mean(dim=0) for each in text])
        shares = [each.new_full((len(each),), 1 / len(each)) for each in text]
        self.log_shares = pad_sequence(shares, batch_first=True).log()  # C × L

    def __call__(self, features: Tensor) -> Tensor:
        """… × D → … × C"""
        logits = linear(features, self.means)
        likely = logits.topk(min(SHORTLIST, len(self.means)), sorted=False).indices
        # Several views' shortlists overlap. One sample's needs no `unique`, which waits for the device.
        classes = likely.flatten() if features.shape[:-1].numel() == 1 else likely.unique()
        each = linear(features, self.sentences.index_select(0, classes).flatten(0, 1))
        mixed = (each.unflatten(-1, (len(classes), -1)) + self.log_shares[classes]).logsumexp(dim=-1)
        return logits.scatter_(-1, likely, logits.index_copy(-1, classes, mixed).gather(-1, likely))
