# Which file of trainers/<Trainer>/ each protocol uses. The first case that applies wins:
# "<protocol> <dataset>", "<protocol> <shots>", "<protocol>", "default", and else vit_b16.
# "transfer" is the ImageNet model that cross-dataset and domain-gen share.
# "overrides" are the authors' changes for one training dataset, by "<protocol> <dataset>" or "<dataset>".
# "folders" add to a run's path what the authors' scripts do, from the method's keys.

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
  folders: {all: "nctx{N_CTX}_csc{CSC}_ctp{CLASS_TOKEN_POSITION}"}

KgCoOp:
  default: vit_b16_ep100_ctxv1
  folders: {shots: "_{W}"}

CoCoOp:
  default: vit_b16_c4_ep10_batch1_ctxv1

ProGrad:
  base2new: vit_b16_ep100
  transfer: vit_b16_ep50
  few-shot imagenet: vit_b16_ep50
  few-shot 1: vit_b16_ep50
  few-shot 2: vit_b16_ep100
  few-shot 4: vit_b16_ep100

MaPLe:
  transfer: vit_b16_c2_ep5_batch4_2ctx_cross_datasets
  default: vit_b16_c2_ep5_batch4_2ctx

PromptSRC:
  base2new: vit_b16_c2_ep20_batch4_4+4ctx
  transfer: vit_b16_c2_ep20_batch4_4+4ctx_cross_datasets
  few-shot: vit_b16_c2_ep50_batch4_4+4ctx_few_shot

TCP:
  default: vit_b16_ep100_ctxv1
  overrides:
    imagenet: {OPTIM.MAX_EPOCH: 25}
    sun397: {OPTIM.MAX_EPOCH: 25}

MultiModalAdapter:
  base2new imagenet: vit_b16_ep5_imnet
  few-shot imagenet: vit_b16_ep5_imnet
  transfer: vit_b16_ep5_imnet
  default: vit_b16_ep5

MMRL:
  base2new imagenet: vit_b16_imagenet
  few-shot imagenet: vit_b16_imagenet
  few-shot: vit_b16_few_shot
  transfer: vit_b16_cross_datasets
  overrides:
    transfer imagenet: {}
    imagenet: {TRAINER.MMRL.REG_WEIGHT: 0.5}
    caltech101: {TRAINER.MMRL.REG_WEIGHT: 0.5}
    oxford_pets: {TRAINER.MMRL.REG_WEIGHT: 0.2}
    stanford_cars: {TRAINER.MMRL.REG_WEIGHT: 7.0}
    oxford_flowers: {TRAINER.MMRL.REG_WEIGHT: 4.0}
    food101: {TRAINER.MMRL.REG_WEIGHT: 5.0}
    fgvc_aircraft: {TRAINER.MMRL.REG_WEIGHT: 6.0}
    sun397: {TRAINER.MMRL.REG_WEIGHT: 6.0}
    dtd: {TRAINER.MMRL.REG_WEIGHT: 6.0}
    eurosat: {TRAINER.MMRL.REG_WEIGHT: 0.01, TRAINER.MMRL.REP_DIM: 2048}
    ucf101: {TRAINER.MMRL.REG_WEIGHT: 3.0}
