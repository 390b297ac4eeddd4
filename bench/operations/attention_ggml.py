"""ggml's flash attention on the CPU, through its C interface."""

import ctypes
from ctypes import c_bool, c_float, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import torch
from attention_cases import Case
from torch import Tensor

TYPE_CODES = {torch.float32: 0, torch.float16: 1}


class InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


class Ggml:
    def __init__(self, directory: Path) -> None:
        # The CPU backend links to the base library, so it has the symbols of both.
        self.library = ctypes.CDLL(str(directory / "libggml-cpu.so"))

    def call(self, name: str, *arguments: Any) -> c_void_p:
        function = getattr(self.library, f"ggml_{name}")
        function.restype = c_void_p
        return c_void_p(function(*arguments))

    def copy(self, context: c_void_p, x: Tensor) -> c_void_p:
        x = x.contiguous()
        extents = (c_int64 * x.dim())(*reversed(x.shape))
        tensor = self.call("new_tensor", context, TYPE_CODES[x.dtype], x.dim(), extents)
        ctypes.memmove(self.call("get_data", tensor), x.data_ptr(), x.nbytes)
        return tensor

    def attend(self, case: Case) -> Tensor:
        """Takes f32 queries, and neither a softcap nor sinks."""
        batch, heads, queries, _ = case.query.shape
        output = torch.empty(batch, queries, heads, case.value.shape[-1])
        inputs = (case.query, case.key, case.value, case.added(torch.float16))
        size = 2**24 + 2 * sum(x.nbytes for x in (*inputs, output))
        context = self.call("init", InitParams(size, None, False))
        tensors = [self.copy(context, x) for x in inputs]
        scalars = map(c_float, (case.factor(), 0, 0))
        result = self.call("flash_attn_ext", context, *tensors, *scalars)
        graph = self.call("new_graph", context)
        self.call("build_forward_expand", graph, result)
        if self.library.ggml_graph_compute_with_ctx(context, graph, c_int(1)) != 0:
            raise RuntimeError("ggml could not compute the graph")
        ctypes.memmove(output.data_ptr(), self.call("get_data", result), output.nbytes)
        self.call("free", context)
        return output.transpose(1, 2)
