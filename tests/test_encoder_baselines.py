import pytest
import torch
from conftest import TINY, save_backbone
from helpers import evaluate, photo, save_features

from lightning_tta import Classifier, Digits, Features, InputError, Method


class Recording(Method):
    """Keeps what it is given."""

    def __init__(self, second=None, **kwargs):
        super().__init__(**kwargs)
        self.seen = []

    def configure(self, *args):
        super().configure(*args)
        if self.settings.second:
            self.extra_encoders.append(self.encoder_for(self.settings.second, None))

    def adapt(self, features, logits):
        self.seen.append(features)
        return logits[0]


@pytest.mark.parametrize("views", [1, 3])
def test_an_extra_encoders_features_follow_the_main_ones(tiny, tmp_path, views):
    other = save_backbone(tmp_path / "other", TINY | {"embed_dim": 24}, seed=1)
    both, first, second = (
        Recording(backbone=backbone, second=extra, views=views)
        for backbone, extra in [(tiny, other), (tiny, None), (other, None)]
    )
    runs = [evaluate(method, Digits(limit=5)) for method in (both, first, second)]
    assert second.encoder.encoded_images == 0  # the extra encoder's features were stored
    assert runs[0].predictions["zero_shot_confidence"] == pytest.approx(runs[1].predictions["zero_shot_confidence"])
    for method in (both, first, second):
        Classifier(method, ["cat", "dog"], "cpu")(photo())
    assert torch.equal(torch.stack(both.seen), torch.cat([torch.stack(first.seen), torch.stack(second.seen)], dim=-1))


def test_an_extra_encoder_refuses_a_features_file(tiny):
    with pytest.raises(InputError, match="cannot run on a features file"):
        evaluate(Recording(backbone=tiny, second=tiny), Features(save_features()))
