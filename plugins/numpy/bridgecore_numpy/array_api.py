"""The kind of an array API library that has no plugin, declared when one of its arrays is met."""

from __future__ import annotations

from functools import cache, cached_property
from typing import Any

from bridgecore import LossError, NoRouteError
from bridgecore.extend import is_host, package_of, packages_of, type_name
from bridgecore.plugin import (
    NUMERIC,
    STANDARD,
    Devices,
    Registry,
    Traits,
    cannot_share,
    forward_strides,
)
from bridgecore_numpy import _protocols, _sources, device, hub, valid_bools
from bridgecore_numpy.device import remote, sources
from bridgecore_numpy.hub import Array

_TIDY = [forward_strides, valid_bools]


def declare(registry: Registry, name: str, xp: Any, cls: type) -> None:
    """Declare the library's kind. Its values leave it as those of any unknown library do."""
    library = _Library(xp, cls)
    has_dlpack = hasattr(cls, "__dlpack__")
    registry.kind(
        name,
        cls,
        # A library without DLPack is lazy or sparse, and may read its input at any later time.
        constant=not has_dlpack,
        dtypes=library.usual_dtypes,
        devices=Devices(
            library.devices, host=library.has_host, current=library.current, lacks=library.lacks
        ),
        traits=library.traits,
    )
    registry.native(name, move=library.move, cast=library.cast)
    if has_dlpack:
        registry.load(name, "numpy", _sources.load_dlpack, strict=_sources.share_dlpack)
    else:
        registry.load(name, "numpy", _sources.load, strict=_sources.share)
    registry.load("numpy", name, library.make, strict=library.share, requires=_TIDY)
    registry.transfer("numpy", name, library.upload, requires=_TIDY)
    registry.transfer(name, "numpy", _download)
    device.declare(registry, name, export=sources.describe, adopt=library.adopt)
    registry.spelling(object, library.spell)


class _Library:
    """The calls into one namespace. What it reports is asked once."""

    def __init__(self, xp: Any, cls: type) -> None:
        self._xp, self._cls = xp, cls
        self.devices, self.dtypes = cache(self._find_devices), cache(self._find_dtypes)

    @cached_property
    def _info(self) -> Any:
        """The inspection namespace, which the standard has had since 2023."""
        return getattr(self._xp, "__array_namespace_info__", lambda: None)()

    @cached_property
    def _dtype_objects(self) -> dict[str, Any]:
        named = {name: getattr(self._xp, name) for name in NUMERIC if hasattr(self._xp, name)}
        reported = self._info.dtypes() if self._info else {}
        return named | {name: dtype for name, dtype in reported.items() if name in NUMERIC}

    def _find_devices(self) -> dict[str, Any]:
        """Name the devices as DLPack does. Those in host memory are numbered, the default first."""
        found: dict[str, Any] = {}
        # Some libraries list devices, though their arrays and `asarray` have none.
        info = self._info if hasattr(self._cls, "device") else None
        default = info and info.default_device()
        others = [each for each in info.devices() if each != default] if info else []
        for each in (default, *others):
            name = _place_of(self._xp.asarray([False], **_on(each)))
            hosts = sum(map(is_host, found))
            found.setdefault(f"cpu:{hosts}" if hosts and name == "cpu" else name, each)
        return found

    def _find_dtypes(self, place: str) -> frozenset[str]:
        if self._info is None:
            return STANDARD.intersection(self._dtype_objects)
        return frozenset(self._info.dtypes(**_on(self.devices().get(place))).keys() & NUMERIC)

    def usual_dtypes(self) -> frozenset[str]:
        return self.dtypes("cpu")

    def has_host(self) -> bool:
        return "cpu" in self.devices()

    def current(self, platform: str | None) -> str:
        names = (name for name in self.devices() if platform in (None, name.partition(":")[0]))
        return next(names, f"{platform}:0")

    def lacks(self, place: str) -> frozenset[str]:
        return self.usual_dtypes() - self.dtypes(place)

    def traits(self, x: Any) -> Traits:
        if (place := _place_of(x)) == "cpu" and self._info and hasattr(self._cls, "device"):
            is_default = x.device == self._info.default_device()
            place = place if is_default else _key_of(x.device, self.devices()) or place
        return Traits(self._name_of(x.dtype), place)

    def _name_of(self, dtype: object) -> str | None:
        return _key_of(dtype, self._dtype_objects)

    def spell(self, value: object) -> str | None:
        is_own = package_of(type(value).__module__) == package_of(self._cls.__module__)
        if not is_own or hasattr(value, "shape"):
            return None
        return self._name_of(value) or _key_of(value, self.devices())

    def make(self, array: Array, place: str = "cpu", **options: bool) -> Any:
        name = hub.name_of(array.dtype)
        options |= _on(self.devices()[place])
        result = self._xp.asarray(array, dtype=self._dtype_objects[name], **options)
        return self._checked(result, name)

    def share(self, array: Array) -> Any:
        try:
            return self.make(array, copy=False)
        except (ValueError, TypeError, NotImplementedError) as error:
            raise cannot_share(f"A {type_name(self._cls)} will not share it ({error})") from error

    def upload(self, array: Array, place: str) -> Any:
        return self.make(array, place, copy=True)

    def adopt(self, array: object) -> Any:
        return self._xp.from_dlpack(array)

    def move(self, x: Any, place: str) -> Any:
        return self._checked(self._xp.asarray(x, copy=True, **_on(self.devices()[place])))

    def cast(self, x: Any, dtype: str) -> Any:
        if "complex" in (self._name_of(x.dtype) or "") and "complex" not in dtype:
            x = self._xp.real(x)
        return self._checked(self._xp.astype(x, self._dtype_objects[dtype]), dtype)

    def _checked(self, result: Any, dtype: str | None = None) -> Any:
        if package_of(type(result).__module__) not in packages_of(self._cls):
            raise NoRouteError(
                f"The namespace of a {type_name(self._cls)} makes a {type_name(type(result))} "
                "instead. Convert to that, and build one from the result."
            )
        if dtype and result.dtype != self._dtype_objects[dtype]:
            raise LossError(
                f"The library of {type_name(self._cls)} reports that it has {dtype}, and made "
                f"{result.dtype} of it. Pass a dtype= that it has."
            )
        return result


def _key_of(value: object, named: dict[str, Any]) -> str | None:
    return next((name for name, each in named.items() if each == value), None)


def _on(place: object) -> dict[str, Any]:
    return {} if place is None else {"device": place}


def _place_of(x: Any) -> str:
    is_elsewhere = hasattr(x, "__dlpack_device__") and (
        _protocols.is_on_gpu(x) or device.is_remote(x)
    )
    return remote.traits(x).device if is_elsewhere else "cpu"


def _download(x: Any, place: str) -> Array:
    can_read = _protocols.is_on_gpu(x) and not device.is_remote(x)
    return sources.download(x, place) if can_read else remote.download(x, place)
