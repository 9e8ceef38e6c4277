from dassl import Registry

DATASET_REGISTRY = Registry()


def build_dataset(cfg):
    return DATASET_REGISTRY.get(cfg.DATASET.NAME)(cfg)
