"""Rehearsal: this project's own online method, from neither paper. docs/rehearsal.md states the algorithm."""

from lightning_tta.methods.rehearsal.method import Rehearsal

__all__ = ["Rehearsal"]
