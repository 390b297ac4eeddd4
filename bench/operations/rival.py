"""What the detection studies hold matcheck against."""

import torch


def is_close(output: torch.Tensor, reference: torch.Tensor) -> bool:
    """`torch.testing.assert_close` at its defaults, on the reference in the output's dtype."""
    try:
        torch.testing.assert_close(output, reference.to(output.dtype))
    except AssertionError:
        return False
    return True
