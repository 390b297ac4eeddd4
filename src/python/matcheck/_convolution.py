"""The description of a convolution."""

convolution = prepare_convolution = None
