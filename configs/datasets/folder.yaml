# Your own images: --root is their folder, in any layout of docs/data.md.
DATASET:
  NAME: "Folder"
  # TEMPLATE: "a photo of a {}, a type of bird."
