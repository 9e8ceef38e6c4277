"""The least of Dassl that the adapter meets, with its quirks. Its own scheduler and loader are absent."""


class Registry:
    def __init__(self):
        self._classes = {}

    def register(self, cls, force=False):
        if cls.__name__ in self._classes and not force:
            raise KeyError(f"{cls.__name__} is registered twice")
        self._classes[cls.__name__] = cls
        return cls

    def get(self, name):
        return self._classes[name]

    def registered_names(self):
        return list(self._classes)
