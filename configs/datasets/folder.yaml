# Your own images: --root is a folder of class folders, with or without train/, val/ and test/ above them.
DATASET:
  NAME: "Folder"
  # TEMPLATE: "a photo of a {}, a type of bird."
