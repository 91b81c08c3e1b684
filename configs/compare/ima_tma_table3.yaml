# IMA & TMA, Table 3: time and memory on 1,000 ImageNet images. Every method has the prompt "a photo of a {}." and 64
# views from the altered AugMix of the authors' code. Add --model.augment=augmix for standard AugMix.
methods:
  - TPT
  - TTL
  - TPS
  - IMA
  - TMA
benchmarks: [ImageNet]
backbones: [ViT-B-32]
seeds: [0, 1, 2]
cold: true
data:
  limit: 1000
model:
  prompts: photo
  augment: augmix_altered
published: [ima_tma/3]
caveats:
  - text: >-
      The paper names neither its GPU nor its 1,000 images.
