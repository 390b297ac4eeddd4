"""Checks every product of a running PyTorch model."""

from matcheck._reports import Failure, LayerCounters
from matcheck.torch._arithmetic import convolution_arithmetic
from matcheck.torch._watch import Watch, watch

__all__ = ["Failure", "LayerCounters", "Watch", "convolution_arithmetic", "watch"]
