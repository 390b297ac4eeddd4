"""One of two processes that train a watched model. The second has a fault in its last step."""

import os
import sys

import torch
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import parallel
from watching import Faulty, watch


def sharded(model):
    mesh = init_device_mesh("cpu", (2,))
    for part in (model[0], model[2], model):
        fully_shard(part, mesh=mesh)
    return model


def split(model):
    plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
    return parallel.parallelize_module(model, init_device_mesh("cpu", (2,)), plan)


def start(distribute):
    torch.manual_seed(1)
    model = distribute(nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32)))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)

    def step():
        loss = model(torch.randn(8, 32)).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return model, step


def main(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    for distribute in (nn.parallel.DistributedDataParallel, sharded, split):
        _, step = start(distribute)
        expected = [step() for _ in range(4)]
        model, step = start(distribute)
        with watch(model) as watched:
            assert [step() for _ in range(4)] == expected
            assert (watched.ok, watched.coverage) == (True, 1), watched
            assert sum(layer.checked for layer in watched.counters.values()) == 4 * 5, (
                watched.table(True)
            )
            if distribute is not split:
                with Faulty("addmm" * rank):
                    step()
                assert [failure.rank for failure in watched.failures] == [1, 1] * rank
        assert str(watched).startswith(f"matcheck, rank {rank}: ")
        assert all(str(failure.report).startswith("rank 1: ") for failure in watched.failures)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
