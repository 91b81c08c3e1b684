import torch
from helpers import clip_like, started, step_through

from lightning_tta import Rehearsal


def test_a_prediction_depends_on_no_later_sample():
    text, features, _ = clip_like(samples=100)
    whole = step_through(started(Rehearsal(capacity=64), text), features)
    assert whole.isfinite().all()
    assert torch.equal(whole[:50], step_through(started(Rehearsal(capacity=64), text), features[:50]))
