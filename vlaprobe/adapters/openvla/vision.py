"""The DINOv2 and SigLIP towers and the projector, under the checkpoint's tensor names."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from vlaprobe.adapters.openvla.config import IMAGE_SIZE

PATCH_SIZE = 14
PATCHES = (IMAGE_SIZE // PATCH_SIZE) ** 2
HEADS = 16  # in both towers; no file records it
_REGISTERS = 4
_NORM_EPS = 1e-6


@dataclass(frozen=True)
class TowerSize:
    width: int
    mlp_width: int
    blocks: int


class Mlp(nn.Module):
    """Linear layers `fc1`, `fc2` and so on, with exact GELU between them."""

    def __init__(self, *widths: int) -> None:
        super().__init__()
        for i in range(1, len(widths)):
            self.add_module(f"fc{i}", nn.Linear(widths[i - 1], widths[i]))

    def forward(self, x: Tensor) -> Tensor:
        for i, layer in enumerate(self.children()):
            x = layer(functional.gelu(x) if i else x)
        return x


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv = nn.Linear(width, 3 * width)
        self.proj = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        queries, keys, values = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(queries, keys, values)
        out: Tensor = self.proj(mixed.transpose(1, 2).flatten(2))
        return out


class Residual(nn.Module):
    """Adds a branch to the stream, through LayerScale if `scaled`."""

    def __init__(self, width: int, scaled: bool) -> None:
        super().__init__()
        self.scale_factor = nn.Parameter(torch.ones(width)) if scaled else None

    def forward(self, x: Tensor, branch: Tensor) -> Tensor:
        return x + branch if self.scale_factor is None else torch.addcmul(x, branch, self.scale_factor)


class Block(nn.Module):
    def __init__(self, size: TowerSize, scaled: bool) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(size.width, _NORM_EPS)
        self.attn = Attention(size.width)
        self.ls1 = Residual(size.width, scaled)
        self.norm2 = nn.LayerNorm(size.width, _NORM_EPS)
        self.mlp = Mlp(size.width, size.mlp_width, size.width)
        self.ls2 = Residual(size.width, scaled)

    def add_film(self, language_width: int) -> None:
        """Add OFT's FiLM layers, through which a text's embedding scales and shifts the features."""
        like = self.norm1.weight
        self.scale, self.shift = (nn.Linear(language_width, len(like)).to(like) for _ in range(2))

    def forward(self, x: Tensor, language: Tensor | None) -> Tensor:
        x = self.ls1(x, self.attn(self.norm1(x)))
        if language is not None:
            x = torch.addcmul(self.shift(language)[:, None], x, 1 + self.scale(language)[:, None])
        out: Tensor = self.ls2(x, self.mlp(self.norm2(x)))
        return out


class Tower(nn.Module):
    """A ViT whose last block and `norm` never run, and are kept so that it saves as a whole checkpoint."""

    def __init__(self, size: TowerSize, scaled: bool) -> None:
        super().__init__()
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(3, size.width, PATCH_SIZE, PATCH_SIZE)})
        self.pos_embed = nn.Parameter(torch.zeros(1, PATCHES, size.width))
        self.blocks = nn.ModuleList(Block(size, scaled) for _ in range(size.blocks))
        self.norm = nn.LayerNorm(size.width, _NORM_EPS)

    def forward(self, pixels: Tensor, language: Tensor | None) -> Tensor:
        x: Tensor = self.patch_embed["proj"](pixels).flatten(2).transpose(1, 2) + self.pos_embed
        x = self.add_leading_tokens(x).contiguous()
        for block in list(self.blocks)[:-1]:
            x = block(x, language)
        return x[:, -PATCHES:]

    def add_leading_tokens(self, patches: Tensor) -> Tensor:
        return patches


class Dino(Tower):
    def __init__(self, size: TowerSize) -> None:
        super().__init__(size, scaled=True)
        self.cls_token = nn.Parameter(torch.zeros(1, 1, size.width))
        self.reg_token = nn.Parameter(torch.zeros(1, _REGISTERS, size.width))

    def add_leading_tokens(self, patches: Tensor) -> Tensor:
        leading = [tokens.expand(len(patches), -1, -1) for tokens in (self.cls_token, self.reg_token)]
        return torch.cat([*leading, patches], dim=1)


class Siglip(Tower):
    def __init__(self, size: TowerSize) -> None:
        super().__init__(size, scaled=False)
        width = size.width
        self.attn_pool = nn.ModuleDict(  # never runs either
            {
                "q": nn.Linear(width, width),
                "kv": nn.Linear(width, 2 * width),
                "proj": nn.Linear(width, width),
                "norm": nn.LayerNorm(width, _NORM_EPS),
                "mlp": Mlp(width, size.mlp_width, width),
            }
        )
        self.attn_pool.latent = nn.Parameter(torch.zeros(1, 1, width))


class VisionBackbone(nn.Module):
    def __init__(self, dino: TowerSize, siglip: TowerSize) -> None:
        super().__init__()
        self.featurizer = Dino(dino)
        self.fused_featurizer = Siglip(siglip)

    def forward(self, pixel_values: Tensor, language: Tensor | None = None) -> Tensor:
        """Encode `(n, 6, 224, 224)` as `(n, 256, both widths)`, with FiLM if `language` is given."""
        dino, siglip = pixel_values.to(self.featurizer.pos_embed.dtype).chunk(2, dim=1)
        return torch.cat([self.featurizer(dino, language), self.fused_featurizer(siglip, language)], dim=2)
