model:
  class_path: TMA
  init_args:
    backbone: ViT-B-16
