# The files in trainers/<Trainer>/ablations/ are whole recipes. What each changes from `base` is applied to a
# dataset's own recipe, so that they run on any dataset. `datasets` are the paper's, if not all eleven.

EvoPrompt:
  base: vit_b16_imagenet
  datasets: [imagenet]

MMTP:
  base: vit_b16
