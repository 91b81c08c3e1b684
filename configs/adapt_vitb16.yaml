model:
  class_path: ADAPT
  init_args:
    backbone: ViT-B-16
