"""Methods × benchmarks × backbones × seeds: from a plan, through one run for each cell, to a paper's tables."""
