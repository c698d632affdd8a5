"""Plans and traces in a terminal, at the REPL and in a notebook."""

from xml.etree import ElementTree

import numpy as np
import pytest

from bridgecore import Plan, Step, convert, explain, trace


def traced(*arguments):
    with trace() as t:
        convert(*arguments)
    return t


@pytest.mark.parametrize("report", [explain, traced])
def test_a_thousand_leaves_fit_a_screen(report):
    tree = {f"w{index}": np.ones(2, "f4") for index in range(999)}
    tree["odd"] = np.ones(500, "f4")[::-1]
    shown = report(tree, "tensor")
    lines = repr(shown).splitlines()
    assert repr(shown) == str(shown)
    assert len(lines) <= 4
    assert "2,000 bytes" in lines[0]
    assert "['odd']" in lines[-2]
    assert "negative stride" in lines[-2]
    assert "['w0'] and 99" in lines[-1]
    assert shown._repr_html_().count("<tr>") == 3


def test_many_reasons_are_cut_after_the_largest():
    steps = [Step("a", "b", True, f"reason {size}", size, f"[{size}]") for size in range(100)]
    lines = str(Plan("list", tuple(steps))).splitlines()
    assert lines[1] == "  [99] a -> b copies 99 bytes: reason 99"
    assert lines[21:] == ["  and 80 more; .steps has them all"]


@pytest.mark.parametrize("report", [explain, traced])
def test_keys_stay_text_in_html(report):
    key = '</code></td><script>alert("&amp;")</script> $x$'
    page = ElementTree.fromstring(report({key: np.ones(2)[::-1]}, "tensor")._repr_html_())
    assert {element.tag for element in page.iter()} == {
        "div",
        "p",
        "table",
        "tr",
        "th",
        "td",
        "code",
    }
    assert f"[{key!r}]" in [cell.text for cell in page.iter("code")]


def test_a_plan_without_steps():
    plan = explain(np.ones(2), "numpy")
    assert repr(plan) == "numpy: already as asked"
    assert "".join(ElementTree.fromstring(plan._repr_html_()).itertext()) == repr(plan)
