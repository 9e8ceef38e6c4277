from dassl import Registry

TRAINER_REGISTRY = Registry()
