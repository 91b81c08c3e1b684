"""One sample's embeddings before and after IMA or TMA adapts to it, as points in two planes."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from lightning_tta.evaluation.folder import FORMAT_VERSION
from lightning_tta.evaluation.inputs import stream_features
from lightning_tta.evaluation.run import Run
from lightning_tta.evaluation.stream import stacked
from lightning_tta.files import write_text
from lightning_tta.methods import IMA, TMA

EMBEDDINGS = "embeddings.json"
NEAREST_CLASSES = 5


def save_embeddings(run: Run, folder: Path) -> None:
    if points := embedding_points(run):
        write_text(folder / EMBEDDINGS, json.dumps(points) + "\n")


@torch.no_grad()
def embedding_points(run: Run) -> dict[str, Any] | None:
    """Of the first sample whose prediction adaptation changed, for better or worse, or else of the first sample."""
    method, columns = run.method, run.records.columns
    if not isinstance(method, IMA | TMA):
        return None
    place = int(np.argmax(columns["prediction"] != columns["zero_shot_prediction"]))
    sample = stacked(stream_features(method, run.benchmark, run.rows[place : place + 1]))
    assert sample is not None
    views = sample[0].to(method.prototypes)
    logits = method.zero_shot(views)
    # The rivals come first: the control's choice, then the method's or else the runner-up.
    ranked = [columns["zero_shot_prediction"][place], columns["prediction"][place], *logits[0].argsort(descending=True)]
    classes = list(dict.fromkeys(map(int, ranked)))[:NEAREST_CLASSES]

    prototypes, matrix = method.prototypes[classes], method.learn(views, logits)
    mapped = normalize((views if isinstance(method, IMA) else prototypes) @ matrix.T, dim=1)
    states = {
        "before": (views, prototypes),
        "after": (mapped, prototypes) if isinstance(method, IMA) else (views, mapped),
    }
    centre, plane = _principal_plane(torch.cat([vectors for state in states.values() for vectors in state]))
    names = run.listing.task.classnames
    points = {
        when: {
            "views": ((images - centre) @ plane).tolist(),
            "prototypes": ((texts - centre) @ plane).tolist(),
            "cosines": (images @ texts[:2].T).tolist(),
        }
        for when, (images, texts) in states.items()
    }
    described = {"index": int(run.rows[place]), "label": names[run.records.labels[place]]}
    return {"format_version": FORMAT_VERSION, **described, "classes": [names[number] for number in classes], **points}


def _principal_plane(vectors: Tensor) -> tuple[Tensor, Tensor]:
    """n × D → their centre (D) and first two principal directions (D × 2)"""
    centre = vectors.mean(dim=0)
    return centre, torch.linalg.svd(vectors - centre, full_matrices=False).Vh[:2].T
