"""From a backbone's last map to a vector, in the ways that the papers' probes do it."""

from torch import Tensor
from torch.nn import functional

from tercet.errors import TercetError
from tercet.models.backbone import Backbone
from tercet.recipes.methods import Pool


def pooled(backbone: Backbone, pool: Pool | None, x: Tensor) -> Tensor:
    """[B, D]"""
    if pool is None or pool == Pool():
        return backbone(x)  # type: ignore[no-any-return]
    x = backbone.feature_map(x)
    axes, kind = x.ndim - 2, "max" if pool.kind == "max" else "avg"
    if any(sizes is not None and len(sizes) != axes for sizes in (pool.grid, pool.kernel, pool.stride)):
        raise TercetError(
            f"This backbone's map has {axes} axes, so a pool's grid, kernel or stride needs {axes} sizes."
        )
    if pool.kernel:
        kernel = [min(size, length) for size, length in zip(pool.kernel, x.shape[2:], strict=True)]
        x = getattr(functional, f"{kind}_pool{axes}d")(x, kernel, pool.stride)
    else:
        grid, adaptive = pool.grid or (1,) * axes, getattr(functional, f"adaptive_{kind}_pool2d")
        if axes == 3:  # over space and then over time, since Apple's GPUs lack the 3D operation
            x = adaptive(x.flatten(1, 2), grid[1:]).reshape(*x.shape[:3], -1)
            grid = grid[0], x.shape[3]
        x = adaptive(x, grid)
    if pool.unit == "time":  # a spectrogram's last axis, and a clip's first
        x = functional.normalize(x, dim=-1 if axes == 2 else 2)
    return functional.normalize(x.flatten(1)) if pool.unit == "all" else x.flatten(1)
