model:
  class_path: RTPT
  init_args:
    backbone: ViT-B-16
