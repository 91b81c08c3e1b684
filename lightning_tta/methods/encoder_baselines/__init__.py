"""Baselines that run or alter an encoder while they adapt."""
