# What a file in trainers/<Trainer>/ablations/ changes from `base` is applied to a dataset's own recipe,
# so that it runs on any dataset. `datasets` are the paper's, if not all eleven.

EvoPrompt:
  base: vit_b16_imagenet
  datasets: [imagenet]

MMTP:
  base: vit_b16
