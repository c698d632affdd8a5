"""What each declaration takes for itself, and the clashes between plugins."""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple, TypeVar

from bridgecore._errors import PluginError, type_name
from bridgecore._graph.model import Edge, Kind
from bridgecore._graph.references import TypeRef, loaded_type

T = TypeVar("T")

CLASS, SPELLING = "the class", "the spelling of"
NAME, FAMILY, LAYOUT = "the name", "the family", "the layout"
BATCH, DATASET, GRADIENTS = "the batch operations of", "the dataset of", "the gradients of"
SETTINGS, HOST_CALLS, MODULES = "the thread settings of", "the host calls of", "the modules of"

_SOME = "only some values"
# The core knows these classes without a declaration. Lists of numbers are a kind's.
_WALKED = (list, tuple)
_BUILT_IN = (dict, OrderedDict, defaultdict, deque, Mapping)


class Claim(NamedTuple):
    """One thing that a plugin takes.

    Attributes:
        topic: The sort of thing, as a message puts it.
        subject: Its name, or for `CLASS` and `SPELLING` a class.
        terms: Plugins may share the thing if their terms are equal. None makes it exclusive.
    """

    topic: str
    subject: TypeRef
    plugin: str
    site: str
    terms: str | None = None


def claim_of(item: Kind | Edge) -> Claim:
    """Return the claim on the kind's own name, or on the edge's two ends."""
    if isinstance(item, Kind):
        return Claim("the kind", item.name, item.plugin, item.site)
    return Claim(f"the edge from {item.source!r} to", item.target, item.plugin, item.site)


def claims_of(kind: Kind) -> list[Claim]:
    """Return all that a kind takes: its names, its classes, and its place among the targets."""
    found = [claim_of(kind)]
    found += [Claim(NAME, n, kind.plugin, kind.site, n) for n in (kind.name, kind.framework)]
    for cls in kind.types:
        # A class of leaves is never walked, whatever `when` says.
        is_walked = kind.leaf and loaded_type(cls) in _WALKED
        terms = None if kind.when is None or is_walked else _SOME
        found.append(Claim(CLASS, cls, kind.plugin, kind.site, terms))
    return found + [target_claim(kind)] * (kind.role == "target")


def target_claim(kind: Kind) -> Claim:
    """Return the claim to be what the framework's name gives, for values of the kind's family."""
    return Claim(f"the {kind.layout} target of", kind.framework, kind.plugin, kind.site)


def built_in() -> list[Claim]:
    """Return the claims of the containers that need no plugin."""
    terms: dict[type, str | None] = dict.fromkeys(_BUILT_IN) | dict.fromkeys(_WALKED, _SOME)
    return [Claim(CLASS, cls, "bridgecore", "its built-in rules", terms[cls]) for cls in terms]


class Claims:
    """Every plugin's claims. Classes are compared when asked, as they may be imported later."""

    def __init__(self, by_plugin: Sequence[Sequence[Claim]]) -> None:
        self._classes: list[tuple[int, Claim]] = []
        named: dict[tuple[str, TypeRef], list[tuple[int, Claim]]] = defaultdict(list)
        # Two plugins may have one name, so they are told apart by their position.
        for owner, claims in enumerate([built_in(), *by_plugin]):
            for claim in claims:
                is_class = claim.topic in (CLASS, SPELLING)
                (self._classes if is_class else named[claim[:2]]).append((owner, claim))
        self._clashes = {key: text for key, held in named.items() if (text := _clash(held))}

    def check(self, topic: str, subject: TypeRef) -> None:
        """Raise if two plugins claim it."""
        if topic in (CLASS, SPELLING):
            text = _clash(self._by_class(topic).get(loaded_type(subject) or subject, []))
        else:
            text = self._clashes.get((topic, subject))
        if text:
            raise PluginError(text)

    def check_all(self, claims: Iterable[Claim]) -> None:
        """Raise if another plugin also makes one of these claims."""
        for claim in claims:
            self.check(claim.topic, claim.subject)

    def owned_bases(self, cls: type) -> list[type]:
        """Return the bases that only one plugin claims. Raise if two claim the closest one."""
        by_class = self._by_class(CLASS)
        claimed = [base for base in cls.__mro__ if base in by_class]
        if claimed and (text := _clash(by_class[claimed[0]])):
            raise PluginError(text)
        return [base for base in claimed if any(c.terms is None for _, c in by_class[base])]

    def _by_class(self, topic: str) -> dict[TypeRef, list[tuple[int, Claim]]]:
        found = defaultdict(list)
        for owner, claim in self._classes:
            if claim.topic == topic:
                found[loaded_type(claim.subject) or claim.subject].append((owner, claim))
        return dict(found)


class Claimed(Mapping[str, T]):
    """Declarations by name. Reading one that two plugins claim raises."""

    def __init__(self, claims: Claims, topic: str, each: Iterable[Mapping[str, T]]) -> None:
        self._claims, self._topic = claims, topic
        self._items = {name: item for items in each for name, item in items.items()}

    def __getitem__(self, name: str) -> T:
        self._claims.check(self._topic, name)
        return self._items[name]

    def __contains__(self, name: object) -> bool:
        return name in self._items

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)


def _message(first: Claim, second: Claim) -> str:
    subject = first.subject if isinstance(first.subject, str) else type_name(first.subject)
    return (
        f"Plugins {first.plugin!r} and {second.plugin!r} both declare {first.topic} {subject!r}, "
        f"at {first.site} and {second.site}. Remove one of them."
    )


def _clash(held: Sequence[tuple[int, Claim]]) -> str | None:
    for (one, first), (other, second) in combinations(held, 2):
        if one != other and (first.terms is None or first.terms != second.terms):
            return _message(first, second)
    return None
