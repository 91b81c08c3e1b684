model:
  class_path: DOTA
  init_args:
    backbone: ViT-B-16
