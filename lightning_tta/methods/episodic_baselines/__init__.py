"""Baselines that forget after each sample and need only features."""
