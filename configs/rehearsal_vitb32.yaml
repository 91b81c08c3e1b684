model:
  class_path: Rehearsal
  init_args:
    backbone: ViT-B-32
