"""Prefetching is ordered and bounded, and its thread always ends."""

import gc
import itertools
import threading
import time
import traceback
import weakref

import numpy as np
import pytest

from bridgecore.streams import Stream
from bridgecore_streams import prefetch
from support.waiting import eventually


def producers():
    return [thread for thread in threading.enumerate() if thread.name == "bridgecore-prefetch"]


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    assert not producers()


@pytest.mark.parametrize("size", [1, 3])
def test_it_runs_ahead_by_the_buffer_and_no_further(size):
    made = []
    batches = iter(Stream(itertools.count()).map(lambda n: made.append(n) or n).prefetch(size))
    for taken in range(1, 4):
        assert next(batches) == taken - 1
        eventually(lambda taken=taken: len(made) == taken + size)
        time.sleep(0.02)
        assert len(made) == taken + size
    batches.close()


@pytest.mark.parametrize("error", [OSError("disk"), KeyboardInterrupt(), SystemExit(3)])
def test_an_exception_arrives_at_its_position_with_its_traceback(error):
    def failing_source():
        yield from range(2)
        raise error

    batches = iter(Stream(failing_source).prefetch(5).prefetch(1))
    assert [next(batches), next(batches)] == [0, 1]
    with pytest.raises(type(error)) as caught:
        next(batches)
    assert caught.value is error
    assert "failing_source" in [frame.name for frame in traceback.extract_tb(caught.tb)]


def test_stop_iteration_in_a_function_does_not_end_the_epoch_in_silence():
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(Stream([1]).map(lambda _: next(iter(()))).prefetch())


def test_breaking_out_closes_the_source_and_frees_the_buffer():
    closed, made = [], []

    def endless():
        try:
            while True:
                yield np.zeros(3)
        finally:
            closed.append(True)

    stream = Stream(endless).prefetch(2).map(lambda x: made.append(weakref.ref(x))).prefetch(2)
    for _ in stream:
        break
    assert closed == [True]
    gc.collect()  # A first conversion's imports leave frames in cycles.
    assert not any(reference() is not None for reference in made)


def test_an_iterator_that_only_the_collector_finds():
    cycle = [iter(Stream(itertools.count()).prefetch())]
    cycle.append(cycle)
    next(cycle[0])
    del cycle
    gc.collect()
    eventually(lambda: not producers())


def test_a_stuck_source_does_not_hang_the_loop(monkeypatch):
    monkeypatch.setattr(prefetch, "PATIENCE_SECONDS", 0.05)
    stuck, release = threading.Event(), threading.Event()

    def source():
        yield 0
        stuck.set()
        release.wait()
        yield 1

    for _ in Stream(source).prefetch():
        stuck.wait()
        break
    assert producers()
    release.set()
    eventually(lambda: not producers())


def test_two_epochs_at_once():
    stream = Stream(range(50)).prefetch()
    assert list(zip(stream, stream, strict=True)) == [(n, n) for n in range(50)]


@pytest.mark.parametrize("source", ["itertools.count()", "map(time.sleep, [0, 0, 600])"])
def test_ctrl_c(python, source):
    code = f"""
        import itertools, os, signal, threading, time
        from bridgecore.streams import Stream
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            for index, _ in enumerate(Stream({source}).prefetch()):
                if index == 1:
                    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert python(code) == "interrupted"


@pytest.mark.needs("torch")
def test_exit_in_the_middle_of_an_epoch(python):
    code = """
        import torch
        from bridgecore.streams import Stream
        def products():
            try:
                while True:
                    yield torch.ones(300, 300) @ torch.ones(300, 300)
            finally:
                print("closed")
        batches = iter(Stream(products).prefetch(1000))
        next(batches)
    """
    assert python(code) == "closed"


def test_a_forked_child_gets_an_error_in_place_of_a_hang(python):
    code = """
        import os, warnings
        from bridgecore import BridgeError
        from bridgecore.streams import Stream
        warnings.simplefilter("ignore")
        stream = Stream(range(9)).prefetch()
        batches = iter(stream)
        next(batches)
        if not os.fork():
            try:
                next(batches)
            except BridgeError as error:
                print(error, sum(stream), flush=True)
            os._exit(0)
        os.wait()
    """
    assert python(code) == "This epoch began before a fork. Iterate over the stream anew. 36"
