"""Each method's step on the plain model: the product's learned weights and losses, without its engine."""

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from vlprompt.backbone import tokens
from vlprompt.backbone.prompts import Prompts
from vlprompt.engine.images import Images


class PlainClasses:
    """Stands in for the engine's `Classes`, with one padded pass per prompt."""

    trained = True

    def __init__(self, plain, method, listed):
        self.plain, self.listed = plain, listed
        self.rows = [method.row(name, listed) for name in listed.names]
        self.templates = method.anchor_templates(listed)
        self._anchors = None

    def __len__(self):
        return len(self.rows)

    @property
    def anchors(self):
        if self._anchors is None:
            self._anchors = self.plain.text([tokens.fill(self.templates[0], name) for name in self.listed.names])
        return self._anchors

    def indices(self, values):
        return torch.tensor(values, device=self.plain.logit_scale.device)

    def encode(self, prompts, among=None, second_order=False):
        rows = self.rows if among is None else [self.rows[label] for label in among.tolist()]
        if second_order:
            with sdpa_kernel(SDPBackend.MATH):
                return self.encode(prompts, among)
        if prompts.context is not None and prompts.context.dim() == 4:
            return torch.stack([self.plain.text(rows, Prompts(group)) for group in prompts.context])
        return self.plain.text(rows, prompts)


def plain_images(plain, method, pixels, training):
    with_frozen = training and method.needs_frozen_images
    return Images(plain.image(pixels, method.image_prompts()), plain.image(pixels) if with_frozen else None)
