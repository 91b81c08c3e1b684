# A small comparison on the built-in Digits: no data to download, and 420 views to encode.
methods:
  - ZeroShot
  - A2Memory
  - Rehearsal
  - {class_path: IMA, init_args: {views: 10}}
  - {class_path: TMA, init_args: {views: 10}}
benchmarks: [Digits]
backbones: [ViT-B-32]
seeds: [0, 1]
data:
  limit: 20
