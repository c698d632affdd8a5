"""Compiled code runs a function as often, in the same order and as promptly as eager code does."""

import gc
import itertools
import random
import threading
import time
import weakref

import numpy as np
import pytest

from bridgecore import GradientError, bridge
from support.autodiff import EACH, close, compiled, gradients, host, make, ops, random_like, vjp

TORCH, TENSORFLOW, JAX = EACH
X = np.array([0.5, 1.0, 2.0])


def counting(callee):
    """Return a function that multiplies by the number of its runs, and the list of those."""
    runs = []

    @bridge(callee, result_shapes=lambda x: x)
    def function(x):
        runs.append(host(x).flat[0])
        return x * float(len(runs))

    return function, runs


def nestings():
    """Return ways to call `f(x)`, each with a plain Python loop that means the same."""
    import jax
    from jax import lax

    def scan(f):
        return lambda x: lax.scan(lambda c, _: (c + f(x), None), 0 * x, length=3)[0]

    def loop(f):
        return lambda x: lax.fori_loop(0, 2, lambda _, c: c + f(x), 0 * x)

    def repeat(count):
        return lambda f: lambda x: sum(f(x) for _ in range(count))

    def constant(f):
        ones = make("jax", np.ones(3))
        return lambda x: x * f(ones)

    def literal(f):
        return lambda x: x * f(jax.numpy.ones(3))

    def unused(f):
        return lambda x: [f(2 * x), f(x)][1]

    def branch(f):
        return lambda x: lax.cond(x[0] > 0, f, lambda x: x, x)

    def until(f):
        def step(carry):
            return carry[0] + 1, carry[1] + f(ones)

        ones = make("jax", np.ones(3))
        return lambda x: x * lax.while_loop(lambda carry: carry[0] < 2, step, (0, 0 * ones))[1]

    def plain(f):
        return f

    return {
        "scan": (scan, repeat(3)),
        "fori_loop": (loop, repeat(2)),
        "twice": (repeat(2), repeat(2)),
        "constant": (constant, constant),
        "literal": (literal, literal),
        "unused": (unused, unused),
        "cond": (branch, plain),
        "while_loop": (until, lambda f: constant(repeat(2)(f))),
        "jit": (jax.jit, plain),
        "checkpoint": (jax.checkpoint, plain),
    }


NAMES = ["scan", "fori_loop", "twice", "constant", "literal", "unused", "cond", "jit", "checkpoint"]
NESTED = [
    *(["scan", inner] for inner in NAMES),
    ["checkpoint", "scan"],
    ["scan", "jit", "constant"],
    ["scan", "while_loop"],
    ["checkpoint", "while_loop"],
    ["checkpoint", "scan", "while_loop"],
    *(random.Random(seed).choices(NAMES, k=3) for seed in range(6)),
]


@pytest.fixture
def callee():
    from support.environment import ASKED

    return "torch" if "torch" in ASKED else "tensorflow"


@pytest.mark.needs("jax", "tensorflow")
@pytest.mark.parametrize("names", NESTED, ids="-".join)
def test_nested_transforms_run_it_as_python_would(names, callee):
    import jax

    def outcome(side, transform):
        function, runs = counting(callee)
        for name in reversed(names):
            function = nestings()[name][side](function)
        found = transform(lambda x: function(x).sum())(make("jax", X))
        return jax.tree.map(lambda x: host(x).tolist(), found), runs

    value_and_grad = jax.value_and_grad
    assert outcome(0, jax.jit) == outcome(1, lambda f: f)
    expected = outcome(1, value_and_grad)
    assert outcome(0, value_and_grad) == expected
    assert outcome(0, lambda f: jax.jit(value_and_grad(f))) == expected


@pytest.mark.needs("jax", "torch")
def test_dropout_on_a_constant_draws_a_mask_for_each_step():
    import jax
    import torch

    dropout, ones = bridge("torch")(torch.nn.Dropout()), make("jax", np.ones(64))
    torch.manual_seed(0)
    expected = [host(dropout(ones)) for _ in range(4)]
    torch.manual_seed(0)
    close(jax.lax.scan(lambda c, _: (c, dropout(ones)), 0, length=4)[1], expected)


@pytest.mark.parametrize("caller", [TENSORFLOW, JAX])
def test_each_call_of_compiled_code_runs_it(caller):
    (function, _), ones, seen = counting("numpy"), make(caller, [1]), []
    log = bridge("numpy", result_shapes=lambda x: None)(lambda x: seen.append(x.item()))
    step = compiled(caller, lambda: log(function(ones)))
    for count in (1, 2, 3):
        step()
        assert seen == [*range(1, count + 1)]


@pytest.mark.needs("torch")
@pytest.mark.filterwarnings("ignore:Dynamo")
def test_so_does_each_call_under_torch_compile():
    import torch

    (function, _), ones = counting("numpy"), make("torch", [1])
    step = torch.compile(lambda: function(ones) * 10 + function(ones), backend="aot_eager")
    assert [step().item(), step().item()] == [12, 34]


@pytest.mark.parametrize("caller", [TENSORFLOW, JAX])
def test_it_sees_what_it_closes_over_as_it_was_at_the_call(caller):
    weight, x = np.ones((), "f4"), make(caller, np.ones((1024, 1024)))

    @bridge("numpy", result_shapes=lambda x: x)
    def scale(x):
        time.sleep(0.02)
        return x * weight

    functions = [compiled(caller, scale)]
    if caller == "jax":
        functions.append(functions[0].lower(x).compile())
    for function, value in itertools.product(functions, (1, 2, 3)):
        weight.fill(value)
        y = function(x @ x)  # JAX defers a program whose input is not ready.
        weight.fill(5)
        assert host(y)[0, 0] == 1024 * value


@pytest.mark.needs("jax", "torch")
@pytest.mark.parametrize(("way", "steps"), [("eager", 1100), ("jit", 4), ("again", 4)])
def test_a_batch_norm_is_updated_once_for_each_step(way, steps):
    import jax
    import torch

    norm, rows = torch.nn.BatchNorm1d(1), make("jax", np.arange(2 * steps).reshape(-1, 2, 1))
    layer = bridge("torch")(lambda x: (norm(x) + x).sum())

    def loss(rows):
        return jax.lax.map(layer, rows).sum()

    if way == "again":
        _, backward = vjp("jax", loss, rows)
        backward()
        gradients("jax", jax.jit(bridge("torch")(torch.sum)), rows)
        (found,) = backward()
    else:
        found = (jax.jit if way == "jit" else lambda f: f)(jax.grad(loss))(rows)
    close(found, np.ones(rows.shape), 1e-3)
    assert norm.num_batches_tracked == steps


@pytest.mark.needs("jax", "tensorflow")
class TestStateInCompiledJax:
    @pytest.fixture
    def pullbacks(self, monkeypatch):
        """Hold a weak reference to the state of each run that is kept."""
        from bridgecore_jax import _runs

        alive, keep = weakref.WeakSet(), _runs.keep
        monkeypatch.setattr(
            _runs, "keep", lambda n, s, size: (alive.add(s.pullback), keep(n, s, size))
        )
        monkeypatch.setattr(_runs, "MAX_RUNS", 2)
        gc.freeze()  # A collection over all of the frameworks' objects takes a second.
        yield alive
        gc.unfreeze()

    def test_it_lasts_as_long_as_the_pullback(self, callee, pullbacks):
        import jax

        noisy = jax.jit(bridge(callee)(lambda x: ops(callee).sum(x * random_like(callee, x))))
        value, backward = vjp("jax", noisy, make("jax", X))
        for _ in range(8):
            vjp("jax", noisy, make("jax", X))
            gc.collect()
        assert len(pullbacks) <= 4
        close(value, host(backward()[0]) @ X)
        counted = jax.grad(jax.jit(lambda x: (noisy(x), x.argmax())), has_aux=True)
        held = [counted(make("jax", X)) for _ in range(8)]
        gc.collect()
        assert len(pullbacks) <= 3 < len(held)

    def test_a_training_loop_in_one_program_keeps_two_steps(self, callee, pullbacks):
        import jax

        counts = []
        square = bridge(callee, result_shapes=())(
            lambda x: counts.append(len(pullbacks)) or ops(callee).sum(x * x)
        )
        jax.lax.fori_loop(0, 20, lambda _, x: x - 0.1 * jax.grad(square)(x), make("jax", X))
        assert (len(counts), max(counts), len(pullbacks)) == (20, 1, 0)

    def test_a_run_whose_state_is_gone_is_not_repeated(self, callee):
        import jax

        function, runs = counting(callee)

        def twice(x, between):
            backward = jax.vjp(function, x)[1]
            for _ in range(between):
                x = jax.grad(lambda x: (x * function(x)).sum())(backward(x)[0] if not _ else x)
            return backward(x)

        jax.jit(twice, static_argnums=1)(make("jax", X), 1)
        with pytest.raises(GradientError, match="state was dropped"):
            jax.jit(twice, static_argnums=1)(make("jax", X), 2)
        assert len(runs) == 2 + 3


@pytest.mark.needs("jax")
def test_an_error_is_raised_by_its_own_call_alone():
    import jax

    @bridge("numpy", result_shapes=lambda x: x)
    def check(x):
        assert x.min() > 0, "negative input"
        return x

    function, x = jax.jit(check), make("jax", np.ones((1024, 1024)))
    for _ in range(2):
        with pytest.raises(Exception, match="negative input"):
            function(-x @ x)
        assert host(function(x @ x))[0, 0] == 1024
    jax.effects_barrier()


@pytest.mark.needs("jax")
def test_large_calls_keep_to_one_thread_and_may_nest():
    import jax

    threads, x = set(), make("jax", np.ones((1024, 1024)))
    same = bridge("numpy", result_shapes=lambda x: x)
    note = same(lambda x: threads.add(threading.current_thread()) or x)
    step = jax.jit(lambda x: note(note(x @ x) @ x) @ x)
    for _ in range(4):
        step(x @ x)  # A program whose input is not ready runs on XLA's threads.
    others = [thread.name for thread in threads - {threading.current_thread()}]
    assert others in ([], ["bridgecore_0"])  # JAX 0.12 may run all on the caller's thread.
    inner = jax.jit(note)
    outer = jax.jit(same(lambda x: np.asarray(inner(x + 1))))
    assert host(outer(x @ x))[0, 0] == 1025


@pytest.mark.needs("jax")
def test_a_program_that_deletes_all_live_arrays(python):
    code = """
        import jax
        from bridgecore import bridge

        double = jax.jit(bridge("numpy", result_shapes=())(lambda x: 2 * x))
        for x in (1.0, 2.0):
            print(double(x))
            for array in jax.live_arrays():
                array.delete()
    """
    assert python(code).split() == ["2.0", "4.0"]


@pytest.mark.needs("jax", "tensorflow")
def test_threads_share_a_compiled_gradient(callee):
    import jax

    function, found = jax.jit(bridge(callee)(lambda x: ops(callee).sum(x * x))), {}

    def work(number):
        x = make("jax", number * X)
        found[number] = [host(jax.grad(function)(x)) for _ in range(10)]

    work(0)
    threads = [threading.Thread(target=work, args=(number,)) for number in (1, 2, 3)]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    for number in range(4):
        np.testing.assert_allclose(found[number], [2 * number * X] * 10)


@pytest.mark.needs("jax")
@pytest.mark.parametrize(
    "ending",
    [
        "step(big @ big); step(big @ big)",
        "threading.Thread(target=loop, args=(big, 10**6), daemon=True).start(); started.wait()",
        # JAX takes Ctrl-C only while it waits for a deferred program, and else after the program.
        "loop(big, 0); threading.Thread(target=interrupt).start()\n"
        "with suppress(KeyboardInterrupt): loop(big @ big @ big, 10); raise SystemExit(1)",
    ],
    ids=["last line", "daemon", "interrupt"],
)
def test_exit_with_a_call_in_flight(python, ending):
    code = """
import os, signal, threading, time
from contextlib import suppress
import jax
from bridgecore import bridge

signal.signal(signal.SIGINT, signal.default_int_handler)
started = threading.Event()

@bridge("numpy", result_shapes=lambda x: x)
def slow(x):
    started.set()
    time.sleep(0.3)
    return x + 1

def interrupt():
    started.wait()
    os.kill(os.getpid(), signal.SIGINT)

big, step = jax.numpy.ones((1500, 1500)), jax.jit(lambda x: slow(slow(x)))
loop = jax.jit(lambda x, steps: jax.lax.fori_loop(0, steps, lambda _, x: step(x), x))
"""
    python(code + ending)


@pytest.mark.needs("tensorflow")
def test_exit_while_a_dataset_reads_ahead_through_a_call(python):
    python("""
        import time
        import tensorflow as tf
        from bridgecore import bridge

        slow = bridge("numpy", result_shapes=lambda x: x)(lambda x: time.sleep(0.3) or x + 1)
        batches = iter(tf.data.Dataset.range(1000).map(slow, num_parallel_calls=2).prefetch(4))
        next(batches)
    """)
