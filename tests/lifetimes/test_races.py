"""Threads race on first use, and a fork interrupts one of them."""

import textwrap

import pytest

from support.environment import ASKED
from support.frameworks import NAMES
from support.plugin_runs import declare_entry_points

START = """
    import faulthandler, os, signal, sys, threading, time, types
    from concurrent.futures import ThreadPoolExecutor
    from bridgecore import convert, framework_of, register
    from bridgecore.plugin import hookimpl
    faulthandler.dump_traceback_later(240, exit=True)

    def fork_and_convert(target="tensor"):
        if (child := os.fork()) == 0:
            signal.alarm(30)
            os._exit(convert(convert([[7]], target), "numpy").item() != 7)
        return os.waitpid(child, 0)[1]
"""
RACE = """
    sys.setswitchinterval(1e-5)
    gate = threading.Barrier(8)

    def work(index):
        gate.wait()
        classes = []
        for turn in range(8):
            if index % 2:
                cls = type(f"own{index}_{turn}", (), {})
                def hook(registry, cls=cls):
                    registry.api(1)
                    registry.kind(cls.__name__, cls)
                    registry.to_("numpy", cls.__name__, lambda array: cls())
                register(types.SimpleNamespace(bridgecore_register=hookimpl(hook)))
                classes.append(cls)
            there = convert([[index, turn]], TARGETS[(index + turn) % len(TARGETS)], dtype="int32")
            back = convert(there, "numpy")
            assert back.tolist() == [[index, turn]], back
            assert all(type(convert(back, cls.__name__)) is cls for cls in classes)
        return sum(framework_of(cls()) == cls.__name__ for cls in classes)

    print(sum(ThreadPoolExecutor(8).map(work, range(8))))
"""
TARGETS = [*NAMES, *(name for name in ("scipy", "pandas", "arrow", "polars") if name in ASKED)]


@pytest.mark.parametrize(
    "first", [0, *(pytest.param(first, marks=pytest.mark.long) for first in range(1, 8))]
)
def test_eight_threads_import_plan_and_register_at_once(python, first):
    targets = [*TARGETS[first:], *TARGETS[:first]]
    assert python(f"{START}\n    TARGETS = {targets}{RACE}") == "32"


@pytest.fixture
def with_plugin(python, tmp_path):
    """Run code beside an installed plugin, whose module and hook run these statements."""

    def run(code, *, on_import="pass", in_hook="pass"):
        source = f"""
            import __main__, sys, time
            import bridgecore
            from bridgecore.plugin import hookimpl
            class Slow: ...
            @hookimpl
            def bridgecore_register(registry):
                {in_hook}
                registry.api(1)
                registry.kind("slow", Slow)
            {on_import}
        """
        (tmp_path / "slow.py").write_text(textwrap.dedent(source))
        declare_entry_points(tmp_path, {"slow": "slow"})
        return python(f"{START}\n    inside = threading.Event(){code}")

    return run


PAUSE = "__main__.inside.set(); time.sleep(0.5)"
FORK = """
    threading.Thread(target=convert, args=([1], "numpy")).start()
    inside.wait()
    print(fork_and_convert())
"""


def test_a_plugin_registers_itself_while_another_thread_discovers_it(with_plugin):
    code = """
    threading.Thread(target=__import__, args=("slow",)).start()
    inside.wait()
    print(convert([1], "numpy"), framework_of(sys.modules["slow"].Slow()))
    """
    statements = f"{PAUSE}; bridgecore.register(sys.modules[__name__])"
    assert with_plugin(code, on_import=statements) == "[1] slow"


def test_a_fork_while_another_thread_runs_a_hook(with_plugin):
    assert with_plugin(FORK, in_hook=PAUSE) == "0"


def test_a_fork_while_another_thread_imports_a_plugin(with_plugin):
    assert with_plugin(FORK, on_import=PAUSE) == "0"


@pytest.mark.parametrize("count", [10, pytest.param(500, marks=pytest.mark.long)])
def test_forks_from_first_use_on_while_another_thread_copies(python, count):
    code = f"""
    def copy():
        large = convert([1.0], "numpy").repeat(1 << 21)
        while True:
            assert convert(large, dtype="int8").all()
    thread = threading.Thread(target=copy, daemon=True)
    thread.start()
    print({{time.sleep(0.02) or fork_and_convert() for _ in range({count})}}, thread.is_alive())
    """
    assert python(START + code) == "{0} True"
