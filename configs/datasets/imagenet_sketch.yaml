DATASET:
  NAME: "ImageNetSketch"
