# A small comparison on the built-in Digits. Its 300 images are encoded once, for all twelve runs.
methods: [ZeroShot, TDA, A2Memory, Rehearsal]
benchmarks: [Digits]
backbones: [ViT-B-16]
seeds: [0, 1, 2]
