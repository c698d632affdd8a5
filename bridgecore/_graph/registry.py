"""The object that a plugin declares itself to."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from bridgecore._dtypes import STANDARD
from bridgecore._errors import PluginError
from bridgecore._graph import claims, validation
from bridgecore._graph.declarations import Declarations
from bridgecore._graph.model import Action, Container, Dataset, Handler, Kind, Role
from bridgecore._graph.records import (
    CPU,
    DENSE,
    MUTABLE,
    Devices,
    DTypes,
    Family,
    Inspection,
    Memory,
)
from bridgecore._graph.references import Function, TypeRef
from bridgecore._graph.requirements import Requirement
from bridgecore._graph.sites import package_of
from bridgecore._known import HOST

_UNINSPECTED = Inspection()


class Registry(Declarations):
    """Collects one plugin's declarations.

    Wherever a function or class is expected, a `"module:name"` reference will do.
    """

    def api(self, version: int) -> None:
        """State the version of this API that the plugin was written for. Call it first.

        If that is too new or too old, the plugin is left out, and the error says what to upgrade.
        """
        validation.check_version(version)

    def kind(
        self,
        name: str,
        *types: TypeRef,
        when: Function | None = None,
        role: Role = "target",
        family: str = DENSE,
        memory: Memory = MUTABLE,
        dtypes: DTypes | Collection[str] | Function | None = STANDARD,
        devices: Devices | Function | None = CPU,
        inspection: Inspection = _UNINSPECTED,
        hub: bool = False,
        leaf: bool = True,
        label: Function | None = None,
        parts: Function | None = None,
        unwrap: Function | None = None,
        is_named: Function | None = None,
        **fields: Any,
    ) -> None:
        """Declare a representation of data.

        Args:
            name: `"framework"` or `"framework.variant"`.
            *types: The classes of its values. Subclasses count, and the closest class wins.
            when: Tells it from other kinds of the same class; they are asked in declared order.
            role: A "target" answers to the framework's name, a "variant" only to its own name,
                its type or `like=`, and a "source" is never a result.
            family: One of a `Family`'s layouts: "dense", "coo", "csr", "csc", "table" or "column".
            memory: Who may write its memory, and how that memory must be laid out.
            dtypes: A `DTypes`, or only its first field.
            devices: A `Devices`, or only its first field.
            inspection: The functions that look at a value.
            hub: Whether routes between other frameworks may pass through it.
            leaf: Whether it is converted inside a container too, not only as a whole argument.
            label: `label(result, like)` gives a tensor's result the labels of `like=`, in place.
                `label(result, like, source, named)` is called for every source, and returns the
                result. `named` says whether the source has names of its own.
            parts: `parts(request, fill_for, path)` returns the `Structure` by which a value is
                converted part by part, where the target does not take it whole.
            unwrap: As for a `Family`, where only this kind wraps another framework's array.
            is_named: As for a `Family`. Default: the family's, or whether the kind has `label`.
                A source for which it holds is refused as `like=`, and where there is no target.
            **fields: Any field of the four records, which replaces the record's own.
        """
        if any(kind.name == name for kind in self.kinds):
            raise PluginError(f"it declares the kind {name!r} twice. Remove one.")
        where = f"kind {name!r}"
        validation.check_classes(where, *types)
        facts = validation.merged(
            where,
            fields,
            memory,
            dtypes if isinstance(dtypes, DTypes) else DTypes(dtypes),
            devices if isinstance(devices, Devices) else Devices(devices),
            inspection,
        )
        validation.check_kind(name, role, family, facts)
        functions = when, label, parts, unwrap, is_named, *validation.functions_among(facts)
        self._check_functions(where, *functions)
        for field in ("exports_require", "results_require"):
            facts[field] = self._requirements(where, facts[field])
        kind = Kind(
            plugin=self.plugin,
            site=self._site(),
            name=name,
            types=types,
            when=when,
            role=role,
            layout=family,
            family=Family(family, {family: ""}),  # Discovery puts the declared one in its place.
            hub=hub,
            leaf=leaf,
            label=label,
            parts=parts,
            unwrap=unwrap,
            is_named=is_named,
            **facts,
        )
        self.kinds.append(kind)
        self.claims += claims.claims_of(kind)

    def family(self, family: Family) -> None:
        """Declare a family of kinds. Declare each of its hubs too, as a kind with `hub=True`."""
        validation.check_family(family)
        functions = family.size, family.join, family.from_container, family.unwrap, family.is_named
        self._check_functions(f"family {family.name!r}", *functions)
        self.families.append(family)
        self._claim(claims.FAMILY, family.name)
        for layout, hub in family.hubs.items():
            self.mentions[hub] = self._site()
            self._claim(claims.LAYOUT, layout)
            if family.to_dense and family.preview:
                self.cast(hub, HOST, family.to_dense, preview=family.preview)
            elif family.to_dense:
                self.to_(hub, HOST, family.to_dense)

    def as_(
        self,
        source: str,
        target: str,
        function: Function,
        *,
        requires: Iterable[Requirement] = (),
        ensures: Iterable[Requirement] = (),
        dtypes: Collection[str] | None = None,
        peek: Function | None = None,
    ) -> None:
        """Declare a conversion that always shares memory and keeps its owner alive.

        Of several edges between two kinds, the first whose `dtypes` and `requires` fit is used.
        `ensures` lists requirements that its results always meet. If `function` has a side
        effect on the source, `peek` gives a short-lived view without it, for copies and `explain`.
        """
        self._edge(
            Action.SHARE, source, target, function, requires, dtypes, ensures=ensures, peek=peek
        )

    def to_(
        self,
        source: str,
        target: str,
        function: Function,
        *,
        requires: Iterable[Requirement] = (),
        dtypes: Collection[str] | None = None,
        reason: str | None = None,
    ) -> None:
        """Declare a conversion that never shares, and whose copy is complete on return."""
        self._edge(Action.COPY, source, target, function, requires, dtypes, reason=reason)

    def load(
        self,
        source: str,
        target: str,
        function: Function,
        *,
        strict: Function,
        requires: Iterable[Requirement] = (),
    ) -> None:
        """Declare a conversion where the value decides whether to share, and which may be slow.

        `explain` never calls it. `strict` serves `copy=False`: it shares or raises.
        """
        self._edge(Action.LOAD, source, target, function, requires, None, strict=strict)

    def cast(
        self,
        source: str,
        target: str,
        function: Function,
        *,
        preview: Function,
        requires: Iterable[Requirement] = (),
        reason: str | None = None,
        prepare: Function | None = None,
    ) -> None:
        """Declare a copy that also applies the dtype and null rules, in one pass.

        `function(value, cast)` follows a `Cast`, and its result meets every mendable
        requirement. `preview(value, cast)` raises the same errors, and returns a `Preview`.
        `prepare(traits, cast, general)` is called once for each route. It returns a function that
        gives just what `general(value)` does for values with those traits, but sooner.
        """
        helpers: dict[str, Any] = {"preview": preview, "reason": reason, "prepare": prepare}
        self._edge(Action.CAST, source, target, function, requires, None, **helpers)

    def build(self, source: str, target: str, writer: str) -> None:
        """Declare the last step to a table, which shares some columns and copies others.

        `writer` refers to an object whose `build(value, cast, sharing)` follows a `Cast` and a
        `Sharing`. Its `preview` takes the same arguments, raises the same errors, and returns a
        `Preview` whose reason is None if nothing is copied.
        """
        build, preview = f"{writer}.build", f"{writer}.preview"
        self._edge(Action.BUILD, source, target, build, (), None, preview=preview)

    def native(
        self,
        kind: str,
        *,
        move: Function,
        cast: Function | None = None,
        cast_requires: Iterable[Requirement] = (),
        values: Function | None = None,
        fits: Function | None = None,
        prepare: Function | None = None,
    ) -> None:
        """Declare the framework's own operations, which keep gradients and tracers.

        `move(value, device)` returns a complete copy on the named device, which may be the same
        one. `cast(value, dtype)` is called once the values are checked; where `cast_requires`
        fails, the hub casts.
        For a kind that is not dense, `values(value)` returns the dense array to check.
        `fits(value, dtype, choice)` may vouch for the values, which saves the hub's scan of them
        in host memory. Off the host, both copies must meet every mendable requirement.
        `prepare` is that of `Registry.cast`, for the cast with its check.
        """
        self._edge(Action.NATIVE_MOVE, kind, kind, move, (), None)
        if cast is not None:
            helpers: dict[str, Any] = {"peek": values, "fits": fits, "prepare": prepare}
            self._edge(Action.NATIVE_CAST, kind, kind, cast, cast_requires, None, **helpers)

    def transfer(
        self,
        source: str,
        target: str,
        function: Function,
        *,
        requires: Iterable[Requirement] = (),
        dtypes: Collection[str] | None = None,
    ) -> None:
        """Declare a copy between host memory and a device, from one kind to another.

        `function(value, device)` has read all of the value when it returns.
        """
        self._edge(Action.NATIVE_MOVE, source, target, function, requires, dtypes)

    def shortcut(self, source: str, target: str, function: Function) -> None:
        """Declare a faster way to or from the plugin's own kind, for calls with only `like=`.

        `function(value, like)` gets None without that option. It returns just what the route and
        `label` would, with the same sharing, or None to leave the value to them.
        """
        where = f"the shortcut from {source!r} to {target!r}"
        if not any(kind.name in (source, target) for kind in self.kinds):
            raise PluginError(f"{where} has no end that is its own. Declare one of them first.")
        self._check_functions(where, function)
        self.shortcuts[source, target] = function
        self.mentions[source] = self.mentions[target] = self._site()
        self._claim(f"the shortcut from {source!r} to", target)

    def container(
        self,
        cls: TypeRef,
        *,
        items: Function = dict,
        rebuild: Function = lambda _value, children: children,
        join: Function | None = None,
        to_columns: Function | None = None,
        from_example: Function | None = None,
        plan: Function | None = None,
    ) -> None:
        """Declare a class that holds arrays, which are then converted leaf by leaf.

        Args:
            cls: The class.
            items: Returns a dict of a value's children.
            rebuild: `rebuild(value, items)` returns the result for such a dict of converted
                children, and leaves `value` as it is. Default: that dict.
            join: `join(how, values, arguments)` serves "stack" and "concat", where that is not
                leaf by leaf. `arguments` are the call's `to=` and options.
            to_columns: Returns a value's columns by name, which a table target takes as a table.
            from_example: `from_example(cls, example)` makes one from a table, for `to=cls`.
            plan: `plan(router, walk)` returns a faster conversion of whole values, for a call whose
                options treat all leaves alike. `router` converts a leaf, and `walk` any container.
        """
        container = Container(items, rebuild, join, to_columns, from_example, plan)
        self._check_class(f"the container {cls}", cls, *container)
        self.containers.append((cls, container))
        self._claim(claims.CLASS, cls)

    def structures(self, find: Function) -> None:
        """Declare containers that no one class names. `find(cls)` returns a `Structure` or None."""
        self._check_functions("its containers", find)
        self.finders.append(find)

    def pytrees(self, module: str, find: Function) -> None:
        """As `structures`, but asked last, anew each time, and only once `module` is imported."""
        self._check_functions("its pytrees", find)
        self.pytree_finders.append((module, find))

    def batch(self, kind: str, **operations: Function) -> None:
        """Declare the framework's own batch operations, which keep gradients, views and devices.

        One that is missing, or that returns `NotImplemented`, is done through the hub.

        Args:
            kind: A dense kind whose values have `.shape` and `.dtype`. Any other kind may declare
                `stack` and `concat`, which get its values unchecked, before its family's `join`.
            **operations: `stack(values)` and `concat(values)` get values of one dtype, and must
                raise if their shapes do not match. `row(x, i)`, `rows(x)` and `take(x, where)`
                read, by a slice with a positive step or a list. `put(x, i, value)` returns the
                written column. `trim(x)` returns a value that pickles without other rows.
                `plan(how, first)` may return a faster "stack" or "concat" for values of the first's
                class and signature, which also raises if dtypes differ or the result cannot fit.
        """
        known = {"stack", "concat", "plan", "row", "rows", "take", "put", "trim"}
        if unknown := operations.keys() - known:
            raise PluginError(f"{min(unknown)!r} is not a batch operation. See Registry.batch.")
        self._check_functions(f"the batch operations of {kind!r}", *operations.values())
        self.batches[kind], self.mentions[kind] = operations, self._site()
        self._claim(claims.BATCH, kind)

    def stream(self, cls: TypeRef, batches: Function = iter, *, shard: bool = False) -> None:
        """Declare a class whose values give batches. `batches(value)` iterates over one epoch.

        With `shard`, each value is one process's part of the rows, and is not split again.
        """
        self._check_class(f"the stream {cls}", cls, batches)
        self.streams.append((cls, batches))
        self._claim(claims.CLASS, cls)
        if shard:
            self.shards.append(cls)

    def table_source(self, adapt: Function) -> None:
        """Let `TableReader` read more sources, such as files of some format.

        `adapt(value, columns)` gets the chosen names or None. It returns None for a value that is
        not the plugin's, and otherwise one of: an iterable of tables; something with `len` whose
        `x[[i, j]]` is a table; or pieces that shards read apart, as an object with `sizes` (the
        rows of each), `read(piece)`, which yields tables, and `label(piece)` for messages.
        """
        self._check_functions("its table source", adapt)
        self.table_sources.append(adapt)

    def gives_batches(self, test: Function) -> None:
        """Tell `TableReader` whether a stream's items are batches or single rows.

        `test(stream, item)` gets the first item, or None if a later step has changed it. It
        returns True for batches, False for rows, and None for a stream that it does not know.
        """
        self._check_functions("its test for batches", test)
        self.batch_tests.append(test)

    def dataset(self, framework: str, function: Function, cls: str) -> None:
        """Declare the framework's own kind of stream, for `convert(stream, to=framework)`.

        `function(source, **options)` gets a reader or any other stream, and `convert`'s options.
        `cls` refers to the class that it makes.
        """
        self._check_functions(f"the dataset of {framework!r}", function, cls)
        self.datasets[framework] = Dataset(function, cls)
        self._claim(claims.DATASET, framework)

    def thread_settings(self, module: str, capture: Function) -> None:
        """Declare the settings that a framework keeps for each thread, so that streams carry them.

        `capture()` is called in the loop's thread, once `module` is imported. It returns a list of
        functions, each of which makes a context manager that applies a setting in another thread.
        """
        self._check_functions(f"the thread settings of {module!r}", capture)
        self.settings[module] = capture
        self._claim(claims.SETTINGS, module)

    def gradients(self, framework: str, engine: str) -> None:
        """Let `bridge` carry the framework's gradients. `engine` refers to an `Engine`."""
        if not validation.is_reference(engine):
            raise PluginError(f"{engine!r} is not a reference to an engine. Write 'module:name'.")
        self._check_functions(f"the gradients of {framework!r}", engine)
        self.engines[framework] = engine
        self._claim(claims.GRADIENTS, framework)

    def modules(
        self, name: str, wrap: Function, take_apart: Mapping[TypeRef, Function] | None = None
    ) -> None:
        """Declare the framework's part in `bridge_module`, whose `to=` then takes `name`.

        `wrap(call, weights)` gets a `ModuleCall` and the source's weights, and returns a module
        that owns copies of them. `take_apart` gives, by class, what returns a module's `Parts`.
        """
        self._check_functions(f"the modules of {name!r}", wrap)
        self.hosts[name] = wrap
        self._claim(claims.MODULES, name)
        for cls, function in (take_apart or {}).items():
            self._check_class(f"the module {cls}", cls, function)
            self.module_classes.append((cls, function))

    def alias(self, alias: str, name: str) -> None:
        """Let `to=alias` mean `to=name`."""
        self.aliases[alias], self.mentions[name] = name, self._site()
        self._claim(claims.NAME, alias, name)

    def spelling(self, cls: TypeRef, function: Function) -> None:
        """Accept instances of `cls` as `dtype=` or `device=`. `function` gives a name or None."""
        self._check_class(f"the spelling of {cls}", cls, function)
        self.spellings.append((cls, function))
        # Many libraries spell their dtypes as text, as classes or as NumPy's dtypes.
        is_common = package_of(cls if isinstance(cls, str) else cls.__module__) in (
            "builtins",
            HOST,
        )
        self._claim(claims.SPELLING, cls, "some values" if is_common else None)

    def handler(
        self,
        convert: Function,
        explain: Function,
        *,
        source: Function | None = None,
        options: Function | None = None,
        target: Function | None = None,
    ) -> None:
        """Serve whole calls that no route can, such as those on a stream.

        The first of these that holds chooses a call: `source(graph, cls)` for the value's class,
        `options(options)`, and `target(graph, cls)` for the class that `to=` or `like=` gives.
        `convert` and `explain` get `(value, to, options)`.
        """
        handler = Handler(convert, explain, source, options, target)
        self._check_functions("its handler", *handler)
        self.handlers.append(handler)

    def uses(self, *functions: Function | None) -> None:
        """Declare functions that the plugin resolves itself, so that a failure names this line."""
        self._check_functions("it", *functions)
