"""CLIP with prompts, done plainly: 77 padded tokens, whole passes, torch's own layers.

It is the tests' oracle and the benchmarks' baseline, and shares no arithmetic with the product.
"""

import math
import re

import torch
import torch.nn.functional as F
from torch import nn

from vlprompt.backbone.prompts import LowRank, Prompts

NONE = Prompts()


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.attn = nn.MultiheadAttention(width, max(1, width // 64))
        self.ln_1, self.ln_2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.mlp = nn.ModuleDict({"c_fc": nn.Linear(width, 4 * width), "c_proj": nn.Linear(4 * width, width)})

    def forward(self, x, mask):
        normed = self.ln_1(x)
        x = x + self.attn(normed, normed, normed, need_weights=False, attn_mask=mask)[0]
        hidden = self.mlp.c_fc(self.ln_2(x))
        return x + self.mlp.c_proj(hidden * torch.sigmoid(1.702 * hidden))


class Transformer(nn.Module):
    def __init__(self, width, depth, causal):
        super().__init__()
        self.resblocks, self.causal = nn.ModuleList(Block(width) for _ in range(depth)), causal

    def forward(self, x, prompts):
        x = x.transpose(0, 1)  # tokens first
        count = 0 if prompts.context is None else prompts.context.shape[-2]
        for index, block in enumerate(self.resblocks):
            if index in prompts.layers:
                vectors = prompts.layers[index].expand(x.shape[1], -1, -1).transpose(0, 1)
                dropped = 0 if prompts.insert and index == min(prompts.layers) else len(vectors)
                x, count = torch.cat([x[:1], vectors, x[1 + dropped :]]), len(vectors)
            if update := prompts.updates.get(index):
                vectors = update.function(x[1 : 1 + count].transpose(0, 1), *update.weights).transpose(0, 1)
                x = torch.cat([x[:1], vectors, x[1 + count :]])
            mask = x.new_full((len(x), len(x)), -math.inf).triu(1) if self.causal else None
            adapter = prompts.adapters.get(index)
            x = block(x, mask) + adapter.function(block.ln_1(x), *adapter.weights) if adapter else block(x, mask)
        return x.transpose(0, 1)


class Visual(nn.Module):
    def __init__(self, width, depth, patch, side, dim):
        super().__init__()
        self.conv1 = nn.Conv2d(3, width, patch, patch, bias=False)
        self.class_embedding = nn.Parameter(torch.randn(width) * width**-0.5)
        self.positional_embedding = nn.Parameter(torch.randn((side // patch) ** 2 + 1, width) * width**-0.5)
        self.ln_pre, self.ln_post = nn.LayerNorm(width), nn.LayerNorm(width)
        self.transformer = Transformer(width, depth, causal=False)
        self.proj = nn.Parameter(torch.randn(width, dim) * width**-0.5)

    def forward(self, pixels, prompts):
        x = self.conv1(pixels).flatten(2).transpose(1, 2)
        x = torch.cat([self.class_embedding.expand(len(x), 1, -1), x], 1) + self.positional_embedding
        if prompts.context is not None:
            x = torch.cat([x[:, :1], prompts.context.expand(len(x), -1, -1), x[:, 1:]], 1)
        return self.transformer(self.ln_pre(x), prompts)


class PlainClip(nn.Module):
    """Random weights under OpenAI's names. The defaults are ViT-B/16's shapes."""

    def __init__(self, text=(512, 12), image=(768, 12), patch=16, side=224, dim=512):
        super().__init__()
        self.visual = Visual(*image, patch, side, dim)
        self.transformer = Transformer(*text, causal=True)
        self.token_embedding = nn.Embedding.from_pretrained(0.02 * torch.randn(49408, text[0]))
        self.positional_embedding = nn.Parameter(0.01 * torch.randn(77, text[0]))
        self.ln_final = nn.LayerNorm(text[0])
        self.text_projection = nn.Parameter(torch.randn(text[0], dim) * text[0] ** -0.5)
        self.logit_scale = nn.Parameter(torch.tensor(math.log(100)))
        self.requires_grad_(False)

    def holding(self, tensors):
        self.load_state_dict(tensors)
        return self

    def forward(self, function, *args):
        return function(*args)

    def _with_weights(self, prompts, function, *args):
        """Calls the function on a model whose tensors have the prompts' changes merged in."""
        merged = {}
        for name, own in prompts.weights.items():
            whole, thirds = re.subn(r"[qkv](_proj_weight)$", r"in\1", name)
            parts = list(merged.get(whole, self.get_parameter(whole)).chunk(3 if thirds else 1))
            at = "qkv".index(name[-13]) if thirds else 0
            parts[at] = parts[at] + (own.up @ own.down).view_as(parts[at]) if isinstance(own, LowRank) else own
            merged[whole] = torch.cat(parts)
        return torch.func.functional_call(self, merged, (function, *args)) if merged else function(*args)

    def text(self, rows, prompts=NONE, normalise=True):
        """Features of rows of tokens, in which -1 - i stands for context vector i."""
        features = self._with_weights(prompts, self._text, rows, prompts)
        return F.normalize(features, dim=-1) if normalise else features

    def _text(self, rows, prompts):
        device = self.logit_scale.device
        ids = torch.tensor([[*row, *[0] * (77 - len(row))] for row in rows], device=device)
        x = self.token_embedding(ids.clamp(min=0))
        if prompts.context is not None:
            context = prompts.context.expand(len(rows), -1, -1)
            x = x.masked_scatter((ids < 0)[..., None], context)  # slots appear in order
        x = self.ln_final(self.transformer(x + self.positional_embedding, prompts))
        added = prompts.layers[min(prompts.layers)].shape[-2] if prompts.insert else 0
        ends = torch.tensor([len(row) - 1 + added for row in rows], device=device)
        return x[torch.arange(len(rows), device=device), ends] @ self.text_projection

    def outputs(self, pixels, prompts=NONE):
        """Every token of normalised pixels, after the last norm."""
        return self._with_weights(prompts, lambda: self.visual.ln_post(self.visual(pixels, prompts)))

    def image(self, pixels, prompts=NONE, normalise=True):
        visual = self.visual
        features = self._with_weights(prompts, lambda: visual.ln_post(visual(pixels, prompts)[:, 0]) @ visual.proj)
        return F.normalize(features, dim=-1) if normalise else features
