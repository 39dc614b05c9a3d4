import torch
import torch.nn.functional as F

from shuffleformer.teachers.adapter import on_grid


class OnMps(torch.Tensor):
    """Refuses as that device does, until it is moved."""

    is_mps = True

    def cpu(self):
        return self.as_subclass(torch.Tensor)

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function is F.adaptive_avg_pool2d:
            raise RuntimeError("Adaptive pool MPS: input sizes must be divisible by output sizes")
        return super().__torch_function__(function, types, args, kwargs)


def test_a_map_on_mps_is_pooled_to_a_size_that_does_not_divide():
    values = torch.randn(1, 2, 16, 16)
    pooled = on_grid(values.as_subclass(OnMps), torch.empty(1, 5, 7, 7))
    assert pooled.shape == (1, 2, 7, 7)
    torch.testing.assert_close(pooled[..., 0, 6], values[..., :3, 13:].mean((2, 3)))
