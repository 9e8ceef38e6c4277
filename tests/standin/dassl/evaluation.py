from dassl import Registry

EVALUATOR_REGISTRY = Registry()


@EVALUATOR_REGISTRY.register
class Classification:
    def __init__(self, cfg, lab2cname):
        self.names = lab2cname

    def reset(self):
        self.hits = []

    def process(self, scores, labels):
        self.hits += (scores.argmax(1) == labels).tolist()

    def evaluate(self):
        accuracy = 100 * sum(self.hits) / len(self.hits)
        print(f"=> result\n* total: {len(self.hits)}\n* accuracy: {accuracy:.1f}%")
        return {"accuracy": accuracy}


@EVALUATOR_REGISTRY.register
class Wordy(Classification):
    def evaluate(self):
        print(f"The host's evaluator saw {self.names[0]}")
        return super().evaluate() | {"seen": len(self.hits)}


def build_evaluator(cfg, **options):
    return EVALUATOR_REGISTRY.get(cfg.TEST.EVALUATOR)(cfg, **options)
