"""Torch's threads follow the free cores."""

import threading
from types import SimpleNamespace

import pytest
import torch

from vlwm.runtime import threads


@pytest.fixture
def work(monkeypatch):
    """Lets a second pass on a pretend machine of four cores, of which others use some."""
    now = SimpleNamespace(time=0.0, work=0.0, threads=4)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(threads._Load, "_sample", staticmethod(lambda: (now.time, now.work, 4)))
    monkeypatch.setattr(threads, "time", SimpleNamespace(monotonic=lambda: now.time))
    monkeypatch.setattr(threads, "_load", threads._Load())
    monkeypatch.setattr(threads, "_outermost", threading.local())
    monkeypatch.setattr(torch, "get_num_threads", lambda: now.threads)
    monkeypatch.setattr(torch, "set_num_threads", lambda count: setattr(now, "threads", count))

    def second(cores):
        now.time, now.work = now.time + 1, now.work + cores
        with threads.on_free_cores():
            return torch.get_num_threads()

    return second


def test_threads_follow_the_load_and_are_given_back(work):
    with threads.on_free_cores():
        assert [work(cores) for cores in (0.1, 1, 0.6, 3.9, 0, 2)] == [4, 3, 3, 1, 4, 2]
    assert torch.get_num_threads() == 4


def test_the_users_number_is_a_ceiling_or_is_fixed(work, monkeypatch):
    torch.set_num_threads(2)
    assert [work(0), work(3), torch.get_num_threads()] == [2, 1, 2]
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert work(3) == 2
