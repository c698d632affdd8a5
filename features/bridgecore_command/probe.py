"""The doctor's child process. It reports each stage before running it, in case it crashes."""

from __future__ import annotations

import importlib
import json
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from importlib.metadata import entry_points
from typing import Any, Literal

from bridgecore import BridgeError, DeviceError, NoRouteError, PluginError, convert
from bridgecore.extend import (
    EXTRAS,
    HOST,
    PROJECT,
    Graph,
    Kind,
    TypeRef,
    current_graph,
    install_hint,
    is_host,
    loaded_type,
    package_of,
)
from bridgecore.plugin import Registry, resolve
from bridgecore_command import samples

Status = Literal["ok", "broken", "no framework", "no device", "no hub", "not installed"]


@dataclass
class Finding:
    """What is known of one plugin. Only the status "broken" is the plugin's fault."""

    plugin: str
    status: Status = "ok"
    distribution: str | None = None
    version: str | None = None
    framework: str | None = None
    framework_version: str | None = None
    devices: list[str] = field(default_factory=list)
    round_trip: str | None = None
    problem: str | None = None
    fix: str | None = None


def main(text: str) -> None:
    """Examine one plugin. Without one, only load them all."""
    job = json.loads(text)
    points = sorted(entry_points(group=PROJECT), key=lambda point: point.name)
    for point in points:
        if point.name in job["barred"]:
            sys.modules[point.module] = None  # type: ignore[assignment]
    if job["plugin"] is not None:
        _Probe(job["plugin"], job["report"]).run()
        return
    for point in points:
        _Probe(point.name, job["report"]).begin("loading the plugin")
        with suppress(Exception):  # The plugin's own probe reports these.
            point.load().bridgecore_register(Registry(point.name))
    _Probe("", job["report"]).begin(None)


class _Probe:
    def __init__(self, plugin: str, report: str) -> None:
        self._finding, self._report = Finding(plugin), report
        self._stage: str | None = None

    def begin(self, stage: str | None) -> None:
        """Report the findings so far, and what comes next."""
        self._stage = stage
        with open(self._report, "a", encoding="utf-8") as report:
            print(json.dumps([stage, asdict(self._finding)]), file=report)

    def run(self) -> None:
        try:
            self._examine()
        except Exception as error:
            cause = error if isinstance(error, BridgeError) else f"{type(error).__name__}: {error}"
            self._conclude("broken", f"It failed while {self._stage}. {cause}", _missing(error))
        finding = self._finding
        # MLX has its version in the module of its array class.
        homes = [finding.framework or "", f"{finding.framework}.core"]
        versions = (getattr(sys.modules.get(home), "__version__", None) for home in homes)
        version = next(filter(None, versions), None)
        finding.framework_version = None if version is None else str(version)
        self.begin(None)

    def _conclude(self, status: Status, problem: str, fix: str | None) -> None:
        self._finding.status, self._finding.problem, self._finding.fix = status, problem, fix

    def _examine(self) -> None:
        finding = self._finding
        self.begin("loading the plugin")
        graph = current_graph()
        if finding.plugin in graph.broken:
            raise graph.broken[finding.plugin]
        # One module under two entry points is registered once, under the first name.
        registry = next((r for r in graph.registries if r.plugin == finding.plugin), None)
        if registry is None:
            return
        graph.claims.check_all(registry.claims)
        kinds = sorted(registry.kinds, key=lambda kind: kind.role != "target")
        types: list[TypeRef] = [kind.types[0] for kind in kinds]
        types += [claim[0] for claim in (*registry.streams, *registry.containers)]
        if types:
            first = types[0]
            finding.framework = package_of(first if isinstance(first, str) else first.__module__)
        if missing := samples.missing_framework(types[:1]):
            self._conclude("no framework", f"{missing[0]} is not installed.", missing[1])
            return
        self.begin(f"importing {finding.framework or 'its functions'}")
        if kinds and not self._find_devices(kinds[0]):
            return
        if not kinds or not graph.can_make(kinds[0]):
            _load_declarations(graph, registry, types)
            finding.round_trip = "none: it makes no arrays"
        elif HOST not in graph.kinds:
            problem = f"A round trip needs a working {HOST} plugin."
            self._conclude("no hub", problem, install_hint(HOST))
        else:
            self._round_trips(graph, kinds[0])

    def _find_devices(self, kind: Kind) -> bool:
        problem = f"{kind.framework} finds no device here."
        try:
            self._finding.devices = list(kind.current_devices())
        except DeviceError as error:
            problem = str(error)
        if not self._finding.devices:
            self._conclude("no device", problem, "Check the hardware and its driver.")
        return bool(self._finding.devices)

    def _round_trips(self, graph: Graph, kind: Kind) -> None:
        devices, dtype = self._finding.devices, samples.usual_dtype(kind)
        # Further host devices are the same memory under other names.
        places = [d for at, d in enumerate(devices) if at == 0 or not is_host(d)]
        leaves = kind.name == HOST or any(
            edge.target != kind.name for edge in graph.edges.get(kind.name, ())
        )
        name = kind.framework if kind.role == "target" else kind.name
        for device in places:
            self.begin(f"making a round trip on {device}")
            shape, value = _any_sample(graph, name, dtype, device)
            if leaves:
                expected = convert(samples.host_values(shape, dtype), HOST).tolist()
                if (got := convert(value, HOST).tolist()) != expected:
                    raise PluginError(f"{expected} came back as {str(got)[:200]}.")
        trip = "" if leaves else ", one way"
        self._finding.round_trip = f"{dtype} on {', '.join(places)}{trip}"


def _any_sample(graph: Graph, name: str, dtype: str, device: str) -> tuple[samples.Shape, Any]:
    try:
        return (2, 3), samples.sample(graph, name, (2, 3), dtype, device)
    except NoRouteError:  # It may hold only vectors.
        return (6,), samples.sample(graph, name, (6,), dtype, device)


def _load_declarations(graph: Graph, registry: Registry, types: list[TypeRef]) -> None:
    """Import what the plugin names, which is all that can be tried without a value."""
    for edge in registry.edges:
        ends = [graph.kinds.get(name) for name in (edge.source, edge.target)]
        if all(end and not samples.missing_framework(end.types[:1]) for end in ends):
            resolve(edge.function)
    for _, function in registry.streams:
        resolve(function)
    for reference in types:
        if isinstance(reference, str) and not samples.missing_framework([reference]):
            importlib.import_module(reference.partition(":")[0])
            if loaded_type(reference) is None:
                raise PluginError(f"It declares the class {reference}, which does not exist.")


def _missing(error: BaseException | None) -> str | None:
    """Return how to install the module whose absence caused the error, if that is the cause."""
    while error is not None and not isinstance(error, ModuleNotFoundError):
        error = error.__cause__
    if error is None or error.name is None or error.name in sys.modules:
        return None
    extra = EXTRAS.get(error.name.removeprefix(f"{PROJECT}_"))
    how = install_hint(extra) if extra else "Install it."
    return f"It needs {error.name}. {how}"
