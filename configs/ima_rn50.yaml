model:
  class_path: IMA
  init_args:
    backbone: RN50
