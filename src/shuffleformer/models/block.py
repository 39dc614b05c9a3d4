"""One block. Tensors are (B, C, H, W) in channels-last memory, so every permute here is free."""

from timm.layers import DropPath, LayerNorm2d, LayerScale2d, Mlp, RmsNorm2d
from torch import Tensor, nn

from shuffleformer.errors import check_choice

NORMS = {"layer": LayerNorm2d, "batch": nn.BatchNorm2d, "rms": RmsNorm2d}


def create_norm(name: str, dim: int) -> nn.Module:
    check_choice("norm", name, NORMS)
    return NORMS[name](dim, eps=1e-5)


class Block(nn.Module):
    """A token mixer and a feed-forward network, joined in one of three residual forms."""

    def __init__(
        self, dim: int, mixer: nn.Module, norm: str, residual: str, drop_path: float, ls_init_value: float | None
    ) -> None:
        super().__init__()
        check_choice("residual", residual, ("pre", "post", "b2t"))
        self.residual = residual
        self.norm1 = create_norm(norm, dim)
        self.mixer = mixer
        self.ls1 = nn.Identity() if ls_init_value is None else LayerScale2d(dim, ls_init_value)
        self.norm2 = create_norm(norm, dim)
        self.mlp = Mlp(dim, 4 * dim)
        self.ls2 = nn.Identity() if ls_init_value is None else LayerScale2d(dim, ls_init_value)
        self.drop_path = DropPath(drop_path) if drop_path > 0 else nn.Identity()

    def mix(self, x: Tensor) -> Tensor:
        return self.drop_path(self.ls1(self.mixer(x)))

    def feed_forward(self, x: Tensor) -> Tensor:
        return self.drop_path(self.ls2(self.mlp(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)))

    def forward(self, x: Tensor) -> Tensor:
        if self.residual == "pre":
            x = x + self.mix(self.norm1(x))
            return x + self.feed_forward(self.norm2(x))
        h = self.norm1(x + self.mix(x))
        y = h + self.feed_forward(h)
        return self.norm2(x + y if self.residual == "b2t" else y)
