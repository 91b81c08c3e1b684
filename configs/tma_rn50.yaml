model:
  class_path: TMA
  init_args:
    backbone: RN50
