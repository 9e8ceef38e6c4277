# Which file of trainers/<Trainer>/ each protocol uses. The first case that applies wins:
# "<protocol> <dataset>", "<protocol> <shots>", "<protocol>", "default", and else vit_b16.
# "transfer" is the ImageNet model that cross-dataset and domain-gen share.
# "overrides" are the authors' changes for one training dataset.

EvoPrompt:
  base2new imagenet: vit_b16_imagenet
  transfer: vit_b16_imagenet
  few-shot: vit_b16_few_shot

MMTP:
  transfer: vit_b16_transfer

CoOp:
  base2new imagenet: vit_b16_ep50_ctxv1
  base2new: vit_b16_ctxv1
  transfer: vit_b16_ep50
  few-shot imagenet: vit_b16_ep50
  few-shot 1: vit_b16_ep50
  few-shot 2: vit_b16_ep100
  few-shot 4: vit_b16_ep100

KgCoOp:
  default: vit_b16_ep100_ctxv1
