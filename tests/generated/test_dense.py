"""Generated values, targets and options, held against the docs' rules in exact arithmetic."""

from hypothesis import strategies as st

from bridgecore import BridgeError, convert, explain
from generated.dense_calls import attempt, calls, same_refusal
from generated.dense_rules import LOADED, check_result, fingerprint, is_foreseeable, promise
from generated.dense_sources import KINDS, build, recipes
from support.generated import run_cases


def dense_value(case):
    recipe, call = case
    source, arguments = build(recipe), call.arguments()
    promised, before = promise(source, call), fingerprint(source)
    with call.settings():
        plan = attempt(explain, source.value, arguments)
        result = attempt(convert, source.value, arguments)
    assert fingerprint(source) == before
    if isinstance(result, BridgeError):
        assert type(result) in promised.errors, result
        foreseen = isinstance(plan, BridgeError) or is_foreseeable(source)
        assert same_refusal(plan, result) or not foreseen, (plan, result)
        return "refused"
    assert not promised.must_fail, promised
    assert not isinstance(plan, BridgeError), plan
    nbytes = check_result(source, call, promised, result)
    check_plan(plan, promised, nbytes, knows=recipe.kind not in LOADED)
    return "converted"


def check_plan(plan, promised, nbytes, knows):
    copied = promised.memory == "copied"
    if knows or plan.zero_copy is not None:
        assert plan.zero_copy is not copied, plan
    if plan.bytes_copied is None:
        assert not knows or promised.two_copies or promised.dtype == "object", plan
    elif copied and promised.two_copies:
        assert plan.bytes_copied >= nbytes, plan
    else:
        assert plan.bytes_copied == nbytes * copied, plan


def test_dense_values():
    cases = st.tuples(recipes(st.sampled_from(KINDS)), calls())
    endings = run_cases(dense_value, cases, quick=1200, share=0.85)
    assert endings["converted"] > endings["refused"] > 0
