"""Declaring and discovering plugins. None of this needs a framework."""

import textwrap
import types

import pytest

from bridgecore import PluginError, convert, explain, framework_of, register
from bridgecore.plugin import aligned, c_contiguous, hookimpl

pytestmark = pytest.mark.usefixtures("sandbox")


class Left:
    pass


class Right:
    pass


def plugin(declare):
    def hook(registry):
        registry.kind("left", Left)
        registry.kind("right", Right)
        declare(registry)

    return types.SimpleNamespace(__name__="sides", bridgecore_register=hookimpl(hook))


def test_two_kinds_need_no_hub():
    sides = plugin(lambda registry: registry.as_("left", "right", lambda x: Right()))
    register(sides)
    register(sides)
    assert type(convert(Left(), "right")) is Right
    assert str(explain(Left(), Right)) == "left to right: shares\n  left -> right shares"


@pytest.mark.parametrize(
    ("declare", "match"),
    [
        (lambda r: r.kind("left", Left), "twice"),
        (lambda r: r.kind("a b", Left), "no name for a kind"),
        (lambda r: r.kind("other"), "needs its classes"),
        (lambda r: r.kind("other", "acme.Array"), "like 'acme:Array'"),
        (lambda r: r.kind("other", Left, role="sink"), "role='sink'"),
        (lambda r: r.kind("other", Left, dtypes=["float"]), "no dtype's name"),
        (lambda r: r.as_("left", "right", 3), "for a function"),
        (lambda r: r.as_("left", "right", None), "no function"),
        (lambda r: r.as_(Left, Right, print), "with strings"),
        (lambda r: r.as_("left", "rigth", print), "Did you mean 'right'"),
        (lambda r: r.as_("left", "right", print, requires=[len]), "Requirement objects"),
        (lambda r: r.as_("left", "right", print, requires=[c_contiguous]), "a traits function"),
        (lambda r: r.as_("left", "right", print, requires=[aligned(8)]), "an address function"),
        (lambda r: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_mistake_names_the_plugin_and_adds_nothing(declare, match):
    with pytest.raises(PluginError, match=f"'sides'.*{match}"):
        register(plugin(declare))
    assert framework_of(Left()) is None


def test_a_plugin_without_the_hook():
    with pytest.raises(PluginError, match="hookimpl"):
        register(types.SimpleNamespace(bridgecore_register=lambda registry: None))


def distribution(folder, name, code):
    (folder / f"plug_{name}.py").write_text(textwrap.dedent(code))
    info = folder / f"plug_{name}-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: plug-{name}\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[bridgecore]\n{name} = plug_{name}\n")


def declaring(*lines):
    body = "".join(f"    registry.{line}\n" for line in lines)
    head = "from bridgecore.plugin import hookimpl\n@hookimpl\n"
    return f"{head}def bridgecore_register(registry):\n{body}"


def test_discovery_survives_broken_and_clashing_plugins(tmp_path, python):
    kinds = ["kind('sets', set)", "kind('frozen', frozenset)"]
    edges = ["to_('sets', 'frozen', frozenset)", "to_('frozen', 'sets', set)"]
    distribution(tmp_path, "broken", "raise RuntimeError('no licence')")
    distribution(tmp_path, "sets", declaring(*kinds, *edges))
    distribution(tmp_path, "twin", declaring(edges[1]))
    code = """
        from bridgecore import PluginError, convert
        print(convert({1}, "frozen"))
        for value, target in (({1}, "broken"), (frozenset(), "sets")):
            try:
                convert(value, target)
            except PluginError as error:
                print(error)
    """
    works, broken, clash = python(code).splitlines()
    assert works == "frozenset({1})"
    assert "broken plugin failed to load (RuntimeError: no licence)" in broken
    assert "'sets' and 'twin' both declare" in clash
