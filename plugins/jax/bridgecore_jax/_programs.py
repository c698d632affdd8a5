"""Makes compiled JAX code treat a bridged call as what it is: Python code with side effects.

The call has an ordered effect, so XLA neither merges, hoists, reorders nor drops it. A program
that holds one is waited for, so the function sees Python's state as it was at the call, and
nothing is in flight at exit. JAX has no public way to do either. This module is imported when a
call is first compiled, so a JAX that lacks one of its non-public calls fails only that.
"""

from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from contextvars import copy_context
from functools import wraps
from operator import attrgetter
from typing import Any

import jax
from jax._src import callback, dispatch, effects
from jax._src.interpreters import mlir, pxla

from bridgecore import BridgeError, PluginError
from bridgecore_jax._loops import keep_in_place
from bridgecore_jax._runs import LEDGERS, Ledger
from bridgecore_jax._threads import on_own_thread


class BridgeEffect(effects.Effect):
    """JAX's own ordered effect is not allowed under `custom_vjp` or `checkpoint`."""

    def __str__(self) -> str:
        return "Bridge"


EFFECT = BridgeEffect()

_UNWINDING_SECONDS = 2.0
_LARGE_BYTES = 4 << 20

_idle = threading.Condition()
_executing: set[_Execution] = set()
_is_exiting = False


class _Execution:
    """One call of a compiled program."""

    def __init__(self) -> None:
        self.context, self.ledger = copy_context(), Ledger()
        self.error: BaseException | None = None
        self.thread, self.is_cancelled = threading.current_thread(), False


class _Program:
    """What the bridged calls in one compiled program share. The executable keeps it alive."""

    def __init__(self) -> None:
        # A callback cannot tell which of several threads' executions it belongs to.
        self._executions: list[_Execution] = []
        self.devices_turn = threading.RLock()

    def execute(self, launch: Callable[[], Any]) -> Any:
        """Launch the program, wait for it, and return its outputs."""
        execution, outputs = _Execution(), ()
        with _idle:
            _leave_if_exiting()
            _executing.add(execution)
            self._executions.append(execution)
        try:
            launched = launch()
            _wait()
            outputs = launched
        except BaseException as error:
            execution.is_cancelled = True
            _abandon()
            _leave_if_exiting()
            if isinstance(execution.error, KeyboardInterrupt):
                raise execution.error from None
            if (ours := execution.error) is not None and str(ours) in str(error):
                raise _both(type(ours), type(error))(*ours.args) from ours
            raise
        finally:
            execution.ledger.close(outputs)
            execution.error = None
            with _idle:
                self._executions.remove(execution)
                _executing.remove(execution)
                _idle.notify_all()
        return outputs

    def is_callers_thread(self) -> bool:
        """Return whether XLA runs this callback on the thread that called the program."""
        return threading.get_ident() in [each.thread.ident for each in self._executions.copy()]

    def call(self, function: Callable[..., Any], values: Sequence[Any]) -> Any:
        """Run a callback, with the context variables of the thread that called the program."""
        if not (executions := self._executions.copy()):
            raise PluginError(
                f"JAX {jax.__version__} ran a bridged call where bridge cannot wait for it. "
                "Call the function outside compiled code, or upgrade bridgecore."
            )
        if all(execution.is_cancelled for execution in executions):
            raise RuntimeError("The program was interrupted.")
        context = executions[0].context.copy()
        context.run(LEDGERS.set, [execution.ledger for execution in executions])
        try:
            return context.run(function, *values)
        except (BridgeError, KeyboardInterrupt) as error:
            for execution in executions:
                execution.error = error
            raise


def lower(ctx: Any, operands: Sequence[Any], function: Callable[..., list[Any]]) -> Any:
    """Emit a call of the function, in the order of the other bridged calls."""
    module = ctx.module_context
    if (program := _program_among(module.keepalives)) is None:
        module.add_keepalive(program := _Program())
    # Under shard_map each device calls the function, which need not be thread-safe.
    turn = program.devices_turn if getattr(module.axis_context, "manual_axes", 0) else nullcontext()

    def run(*values: Any) -> Any:
        with turn:
            return program.call(function, values)

    def run_large(*values: Any) -> Any:
        return run(*values) if program.is_callers_thread() else on_own_thread(run, *values)

    size = sum(aval.size * aval.dtype.itemsize for aval in (*ctx.avals_in, *ctx.avals_out))
    # io_callback would make a JAX array of each operand, which takes longer than a small function.
    sharding = callback._callback_op_sharding(module.axis_context, None, ctx.avals_out)
    outputs, token, _ = callback.emit_python_callback(
        ctx,
        run if size < _LARGE_BYTES else run_large,
        ctx.tokens_in.get(EFFECT),
        list(operands),
        ctx.avals_in,
        ctx.avals_out,
        has_side_effect=True,
        sharding=sharding,
    )
    if jax.__version_info__ < (0, 10) and getattr(module.axis_context, "num_devices", 1) > 1:
        _place_token(token.owner, ctx)
    ctx.set_tokens_out(ctx.tokens_in.update_tokens(mlir.TokenSet({EFFECT: token})))
    return outputs


def _place_token(operation: Any, ctx: Any) -> None:
    """Put the token on the callback's device. JAX 0.8 replicates it, which XLA refuses."""
    with suppress(AttributeError, TypeError):
        if "sdy.sharding" in operation.attributes:
            results = [None, *ctx.avals_out]
            sharding: Any = callback._callback_op_sharding(
                ctx.module_context.axis_context, None, results
            )
            operation.attributes["sdy.sharding"] = sharding.build()


def _program_among(keepalives: Any) -> _Program | None:
    return next((item for item in keepalives if isinstance(item, _Program)), None)


def _wait() -> None:
    tokens = dispatch.runtime_tokens.current_tokens
    if (token := tokens.get(EFFECT)) is not None:
        token.block_until_ready()
        del tokens[EFFECT]


def _abandon() -> None:
    """Wait for a program that failed or was interrupted, and keep its error from later ones."""
    with suppress(Exception):
        _wait()
    dispatch.runtime_tokens.current_tokens.pop(EFFECT, None)
    last = dispatch.runtime_tokens.output_runtime_tokens
    for device, token in list(last.items()):
        try:
            token.block_until_ready()
        except Exception:
            del last[device]


def _both(ours: type[BaseException], theirs: type[BaseException]) -> type[BaseException]:
    """Return a class for our error that can also be caught as the one that JAX made of it."""
    if issubclass(ours, theirs):
        return ours
    return type(ours.__name__, (theirs, ours), {"__module__": ours.__module__})


def _leave_if_exiting() -> None:
    if _is_exiting and threading.current_thread() is not threading.main_thread():
        raise SystemExit  # It ends a daemon thread quietly.


def _end_executions() -> None:
    """Stop the programs of daemon threads. A callback after Python's exit aborts the process."""
    global _is_exiting
    with _idle:
        _is_exiting = True
        for execution in _executing:
            execution.is_cancelled = True
        threads = {execution.thread for execution in _executing}
        _idle.wait_for(lambda: not _executing)
    for thread in threads:
        thread.join(_UNWINDING_SECONDS)  # It must also be out of JAX's native frames.


def _install() -> None:
    for allowed in (
        effects.lowerable_effects,
        effects.ordered_effects,
        effects.shardable_ordered_effects,
        effects.control_flow_allowed_effects,
        effects.custom_derivatives_allowed_effects,
        effects.remat_allowed_effects,
        effects.partial_eval_kept_effects,
    ):
        allowed.add_type(BridgeEffect)
    keep_in_place(EFFECT)
    launch = pxla.ExecuteReplicated.__call__
    # Fail here if one of these is gone, and not in the launch of someone else's program.
    attrgetter("ordered_effects", "keepalive")(pxla.ExecuteReplicated)
    _ = dispatch.runtime_tokens.current_tokens, dispatch.runtime_tokens.output_runtime_tokens

    # JAX launches every program that has effects through this method.
    @wraps(launch)
    def launch_and_wait(self: Any, *args: Any) -> Any:
        if EFFECT in self.ordered_effects and (program := _program_among(self.keepalive)):
            return program.execute(lambda: launch(self, *args))
        return launch(self, *args)

    new_token = dispatch.RuntimeTokenSet.get_token_input
    tokens: dict[tuple[Any, ...], Any] = {}

    # No earlier program is ever running, so one token serves all, and making one is slow.
    @wraps(new_token)
    def token(self: Any, effect: Any, devices: Any) -> Any:
        if effect is not EFFECT:
            return new_token(self, effect, devices)
        if (key := tuple(devices)) not in tokens or tokens[key]._buf.is_deleted():
            tokens[key] = new_token(dispatch.RuntimeTokenSet(), effect, devices)
        return tokens[key]

    dispatch.RuntimeTokenSet.get_token_input = token  # type: ignore[method-assign, assignment]
    pxla.ExecuteReplicated.__call__ = launch_and_wait  # type: ignore[method-assign]
    atexit.register(_end_executions)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_executing.clear)


_install()
