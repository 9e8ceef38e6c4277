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

PLOT:
  few-shot imagenet: rn50_ep50
  few-shot 1: rn50_ep50
  few-shot 2: rn50_ep100
  few-shot 4: rn50_ep100
  base2new imagenet: rn50_ep50
  transfer: rn50_ep50
  default: rn50
  overrides:
    imagenet: {TRAINER.PLOT.POOLED: True}
    oxford_flowers: {DATALOADER.TRAIN_X.BATCH_SIZE: 32}
    fgvc_aircraft: {DATALOADER.TRAIN_X.BATCH_SIZE: 32}
    stanford_cars: {DATALOADER.TRAIN_X.BATCH_SIZE: 32}

PLOTPP:
  few-shot imagenet: vit_ep50
  few-shot 1: vit_ep50
  few-shot 2: vit_ep100
  few-shot 4: vit_ep100
  base2new imagenet: vit_ep50
  transfer: vit_ep50
  default: vit

LASP:
  overrides:
    caltech101: {OPTIM.MAX_EPOCH: 50, OPTIM.WARMUP_EPOCH: 5, TRAINER.LASP.LASP_LOSS_WEIGHT: 10.0}
    dtd: {OPTIM.MAX_EPOCH: 50, OPTIM.WARMUP_EPOCH: 5, TRAINER.LASP.LASP_LOSS_WEIGHT: 10.0}
    ucf101: {OPTIM.MAX_EPOCH: 50, OPTIM.WARMUP_EPOCH: 5, TRAINER.LASP.LASP_LOSS_WEIGHT: 10.0}
    eurosat: {OPTIM.MAX_EPOCH: 300, OPTIM.WARMUP_EPOCH: 7}
    food101: {OPTIM.MAX_EPOCH: 10, OPTIM.WARMUP_EPOCH: 1, OPTIM.LR: 0.002, DATALOADER.TRAIN_X.BATCH_SIZE: 1}

ProVP:
  base2new imagenet: vit_b16_img
  base2new: vit_b16_b2n_ep100
  transfer: vit_b16_img
  few-shot 1: vit_b16_ep50
  few-shot 2: vit_b16_ep100
  few-shot 4: vit_b16_ep100

MMRLpp:
  base2new imagenet: vit_b16_imagenet
  few-shot imagenet: vit_b16_imagenet
  few-shot: vit_b16_few_shot
  transfer: vit_b16_cross_datasets
  overrides:
    transfer imagenet: {}
    imagenet: {TRAINER.MMRLpp.BETA: 0.9, TRAINER.MMRLpp.REG_WEIGHT: 0.2}
    caltech101: {TRAINER.MMRLpp.BETA: 0.6, TRAINER.MMRLpp.REG_WEIGHT: 3.0}
    oxford_pets: {TRAINER.MMRLpp.BETA: 0.7, TRAINER.MMRLpp.REG_WEIGHT: 0.01}
    stanford_cars: {TRAINER.MMRLpp.BETA: 0.7, TRAINER.MMRLpp.REG_WEIGHT: 6.0}
    oxford_flowers: {TRAINER.MMRLpp.BETA: 0.4, TRAINER.MMRLpp.REG_WEIGHT: 7.0}
    food101: {TRAINER.MMRLpp.BETA: 0.1, TRAINER.MMRLpp.REG_WEIGHT: 1.0}
    fgvc_aircraft: {TRAINER.MMRLpp.BETA: 0.9, TRAINER.MMRLpp.REG_WEIGHT: 2.0}
    sun397: {TRAINER.MMRLpp.BETA: 0.5, TRAINER.MMRLpp.REG_WEIGHT: 3.0}
    dtd: {TRAINER.MMRLpp.BETA: 0.9, TRAINER.MMRLpp.REG_WEIGHT: 7.0}
    eurosat: {TRAINER.MMRLpp.BETA: 0.2, TRAINER.MMRLpp.REG_WEIGHT: 0.01}
    ucf101: {TRAINER.MMRLpp.BETA: 0.9, TRAINER.MMRLpp.REG_WEIGHT: 3.0}

SkipTuning:
  few-shot: vit_b16_bs4_few_shot
  transfer: vit_b16_bs4_cross_datasets
  default: vit_b16_bs4
  overrides:
    imagenet: {OPTIM.MAX_EPOCH: 5}
    few-shot imagenet: {OPTIM.MAX_EPOCH: 10}
    sun397: {OPTIM.MAX_EPOCH: 5}
    few-shot sun397: {OPTIM.MAX_EPOCH: 10}
    food101: {OPTIM.MAX_EPOCH: 5}
    few-shot food101: {OPTIM.MAX_EPOCH: 10}

TipAdapter:
  overrides:
    imagenet: &imagenet {TRAINER.TIP.ALPHA: 1.17, TRAINER.TIP.MAX_ALPHA: 3.0, TRAINER.TIP.MAX_BETA: 7.0}
    caltech101: &caltech101 {TRAINER.TIP.ALPHA: 3.0, TRAINER.TIP.MAX_ALPHA: 5.0, TRAINER.TIP.MAX_BETA: 12.0}
    oxford_pets: &oxford_pets {TRAINER.TIP.ALPHA: 1.17, TRAINER.TIP.MAX_ALPHA: 3.0, TRAINER.TIP.MAX_BETA: 7.0}
    stanford_cars: &stanford_cars {TRAINER.TIP.ALPHA: 3.0, TRAINER.TIP.MAX_ALPHA: 10.0, TRAINER.TIP.MAX_BETA: 20.0}
    oxford_flowers: &oxford_flowers {TRAINER.TIP.ALPHA: 10.0, TRAINER.TIP.MAX_ALPHA: 50.0, TRAINER.TIP.MAX_BETA: 50.0}
    food101: &food101 {TRAINER.TIP.ALPHA: 1.17, TRAINER.TIP.MAX_ALPHA: 10.0, TRAINER.TIP.MAX_BETA: 10.0}
    fgvc_aircraft: &fgvc_aircraft {TRAINER.TIP.ALPHA: 5.0, TRAINER.TIP.MAX_ALPHA: 30.0, TRAINER.TIP.MAX_BETA: 30.0}
    sun397: &sun397 {TRAINER.TIP.ALPHA: 1.17, TRAINER.TIP.MAX_ALPHA: 10.0, TRAINER.TIP.MAX_BETA: 12.0}
    dtd: &dtd {TRAINER.TIP.ALPHA: 2.0, TRAINER.TIP.MAX_ALPHA: 13.0, TRAINER.TIP.MAX_BETA: 13.0}
    eurosat: &eurosat {TRAINER.TIP.ALPHA: 2.0, TRAINER.TIP.MAX_ALPHA: 10.0, TRAINER.TIP.MAX_BETA: 12.0}
    ucf101: &ucf101 {TRAINER.TIP.ALPHA: 3.0, TRAINER.TIP.MAX_ALPHA: 3.0, TRAINER.TIP.MAX_BETA: 7.0}

TipAdapterF:
  overrides:
    imagenet: *imagenet
    caltech101: *caltech101
    oxford_pets: *oxford_pets
    stanford_cars: *stanford_cars
    oxford_flowers: *oxford_flowers
    food101: *food101
    fgvc_aircraft: *fgvc_aircraft
    sun397: *sun397
    dtd: *dtd
    eurosat: {<<: *eurosat, OPTIM.MAX_EPOCH: 100}
    ucf101: *ucf101
