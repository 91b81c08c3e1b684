model:
  class_path: OGA
  init_args:
    backbone: ViT-B-16
