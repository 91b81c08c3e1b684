model:
  class_path: CTPT
  init_args:
    backbone: ViT-B-16
