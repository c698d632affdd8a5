"""`map(workers=n)` is ordered and bounded, and its threads always end."""

import gc
import itertools
import pickle
import threading
import time
import traceback

import numpy as np
import pytest

from bridgecore import ArgumentError
from bridgecore.streams import Stream
from bridgecore_streams import prefetch
from support.waiting import eventually


def threads():
    names = ("bridgecore-map", "bridgecore-prefetch")
    return [thread for thread in threading.enumerate() if thread.name in names]


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    assert not threads()


def test_results_keep_their_order_though_later_ones_finish_first():
    done = [threading.Event() for _ in range(9)]

    def backwards(n):
        assert n % 3 == 2 or done[n + 1].wait(30)
        done[n].set()
        return -n

    stream = Stream(range(9)).map(backwards, workers=3)
    assert (len(stream), repr(stream)) == (9, "Stream(range).map(backwards, workers=3)")
    assert list(stream) == [-n for n in range(9)]
    assert list(pickle.loads(pickle.dumps(Stream([-1, -2]).map(abs, workers=2)))) == [1, 2]


def test_it_runs_ahead_by_two_batches_for_each_worker_at_most():
    made = []
    batches = iter(Stream(itertools.count()).map(made.append, workers=2))
    for taken in range(1, 4):
        next(batches)
        eventually(lambda taken=taken: len(made) == taken + 3)
        time.sleep(0.02)
        assert len(made) == taken + 3
    batches.close()


@pytest.mark.parametrize("error", [OSError("disk"), KeyboardInterrupt(), SystemExit(3)])
@pytest.mark.parametrize("where", ["source", "function"])
def test_an_exception_arrives_at_its_position_with_its_traceback(error, where):
    def failing(n):
        if n == 2:
            raise error
        return n

    source = map(failing, range(9)) if where == "source" else range(9)
    batches = iter(Stream(source).map(failing, workers=3))
    assert [next(batches), next(batches)] == [0, 1]
    with pytest.raises(type(error)) as caught:
        next(batches)
    assert caught.value is error
    assert "failing" in [frame.name for frame in traceback.extract_tb(caught.tb)]


def test_stop_iteration_in_the_function_does_not_end_the_epoch_in_silence():
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(Stream([1]).map(lambda _: next(iter(())), workers=1))


def test_the_source_and_the_function_may_reuse_their_buffers():
    local = threading.local()

    def source():
        buffer = np.zeros(2)
        for buffer[:] in range(40):
            yield buffer

    def doubled(x):
        time.sleep(0.001)
        return np.multiply(x, 2, out=vars(local).setdefault("out", np.zeros(2)))

    assert np.array(list(Stream(source).map(doubled, workers=2)))[:, 0].tolist() == [
        *range(0, 80, 2)
    ]


def test_the_threads_have_the_settings_of_the_loop():
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        list(Stream([np.zeros(1)]).map(np.reciprocal, workers=2))


def test_breaking_out_and_the_collector_close_the_source():
    closed = []

    def endless():
        try:
            yield from itertools.count()
        finally:
            closed.append(True)

    stream = Stream(endless).map(abs, workers=2).map(abs, workers=2).prefetch()
    for _ in stream:
        break
    assert (closed, threads()) == ([True], [])
    cycle = [iter(stream)]
    cycle.append(cycle)
    next(cycle[0])
    del cycle
    gc.collect()
    eventually(lambda: not threads())


def test_a_stuck_function_does_not_hang_the_loop(monkeypatch):
    monkeypatch.setattr(prefetch, "PATIENCE_SECONDS", 0.05)
    stuck, release = threading.Event(), threading.Event()
    for _ in Stream(range(9)).map(lambda n: n and (stuck.set() or release.wait()), workers=2):
        stuck.wait()
        break
    assert threads()
    release.set()
    eventually(lambda: not threads())


@pytest.mark.parametrize("workers", [-1, 1.5, True, None])
def test_a_wrong_count_is_refused(workers):
    with pytest.raises(ArgumentError, match="workers must be"):
        Stream([]).map(abs, workers=workers)


def test_ctrl_c_a_fork_and_exit(python):
    code = """
        import atexit, os, signal, threading, time, warnings
        from bridgecore import BridgeError
        def go_on(batches):
            try:
                list(batches)
            except BridgeError as error:
                print(str(error).split()[1], flush=True)
        atexit.register(lambda: go_on(batches))
        from bridgecore.streams import Stream
        warnings.simplefilter("ignore")
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            for _ in Stream([0, 600]).map(time.sleep, workers=2):
                threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        except KeyboardInterrupt:
            print("interrupted", flush=True)
        batches = iter(Stream(range(99)).map(abs, workers=2))
        next(batches)
        if not os.fork():
            go_on(batches)
            os._exit(0)
        os.wait()
    """
    assert python(code).split() == ["interrupted", "epoch", "stream"]
