"""Baselines that carry state along the stream and need only features."""
