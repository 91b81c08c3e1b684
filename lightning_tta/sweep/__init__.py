"""W&B sweep files: their trials under W&B's agent, and the same trials without it."""
