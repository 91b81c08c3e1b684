model:
  class_path: IMA
  init_args:
    backbone: ViT-B-16
