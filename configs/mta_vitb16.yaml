model:
  class_path: MTA
  init_args:
    backbone: ViT-B-16
