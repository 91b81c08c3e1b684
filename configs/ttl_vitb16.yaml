model:
  class_path: TTL
  init_args:
    backbone: ViT-B-16
