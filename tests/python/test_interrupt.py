"""Ctrl-C ends a long call. Each of these would take many seconds."""

import signal

import numpy as np
import pytest

import matcheck as mc


def ones(*shape):
    return np.broadcast_to(np.float32(1), shape)


def full(value, *shape):
    return np.full(shape, value, np.float32)


SIDE = 2**18
LONG_CALLS = {
    "verify": lambda: mc.verify(mc.mm(ones(8, SIDE), ones(SIDE, SIDE)), full(SIDE, 8, SIDE)),
    "exhaustive": lambda: mc.verify(
        mc.mm(ones(4096, 2**16), ones(2**16, 4096)), full(2**16, 4096, 4096), depth="exhaustive"
    ),
    "batches": lambda: mc.verify(
        mc.bmm(ones(2**22, 1, 2**14), ones(2**22, 2**14, 1)), full(2**14, 2**22, 1, 1)
    ),
    "deep_and_wrong": lambda: mc.verify(mc.mm(ones(1, 2**22), ones(2**22, 64)), full(0, 1, 64)),
    "torch_npu": lambda: mc.torch_npu_checksum(
        ones(8, SIDE), ones(SIDE, SIDE), full(SIDE, 8, SIDE), rerun=list
    ),
    "expect": lambda: mc.expect(mc.mm(ones(8, SIDE), ones(SIDE, SIDE))),
    "prepare": lambda: mc.prepare_mm(ones(SIDE, SIDE)),
    "compare": lambda: mc.compare(ones(SIDE, SIDE), ones(SIDE, SIDE)),
    "relative_l2": lambda: mc.relative_l2(ones(SIDE, SIDE), ones(SIDE, SIDE)),
    "asum": lambda: mc.asum(ones(SIDE, SIDE)),
    "rounding_error": lambda: mc.rounding_error(ones(SIDE, SIDE), "float16"),
}


@pytest.fixture
def soon():
    """Has a handler called a moment into the test."""
    before = signal.getsignal(signal.SIGALRM)

    def call(handler):
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.3)

    yield call
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, before)


@pytest.mark.parametrize("name", LONG_CALLS)
def test_a_keyboard_interrupt_ends_the_call_and_the_next_works(name, soon):
    def interrupt(*_):
        # Only a handler that runs during the call is refused. One that comes earlier tries again.
        try:
            mc.asum(ones(2))
        except RuntimeError as refusal:
            raise KeyboardInterrupt(refusal) from None
        soon(interrupt)

    soon(interrupt)
    with pytest.raises(KeyboardInterrupt, match="signal handler during a check"):
        LONG_CALLS[name]()
    assert mc.verify(mc.mm(ones(9, 5), ones(5, 99)), full(5, 9, 99))


def test_a_call_of_more_than_2_to_38_elements_is_refused():
    with pytest.raises(ValueError, match=r"at most 2\^38"):
        mc.compare(ones(2**20, 2**20), ones(2**20, 2**20))
