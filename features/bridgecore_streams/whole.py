"""`convert` on what a reader takes for one table: files, queries, and streams of single rows."""

from __future__ import annotations

from typing import Any

from bridgecore import NoRouteError, Plan, Step, convert
from bridgecore.extend import current_graph, parse, type_name
from bridgecore.plugin import cannot_share
from bridgecore_numpy.hub.limits import check_size
from bridgecore_streams import epoch_of
from bridgecore_streams.readers.items import gives_batches
from bridgecore_streams.readers.recognise import Names, recognised, tables_of
from bridgecore_tables import builds
from bridgecore_tables.joins import join
from bridgecore_tables.records import table_of
from bridgecore_tables.sources import UNREAD
from bridgecore_tables.table import Held, Table
from bridgecore_tables.wanted import Wanted
from bridgecore_trees import has_template

__all__ = ["convert_whole", "described", "explain_whole", "refuse_sharing"]


def is_one_table(stream: object, to: object, options: dict[str, Any]) -> bool:
    """Return whether a table is asked of a stream of single rows that a plugin can batch."""
    graph, like = current_graph(), options.get("like")
    if (isinstance(to, type) and epoch_of(graph, to)) or has_template(options):
        return False
    if options.get("schema") is None and not builds(graph, to, like):
        kinds = parse(graph, to, {"like": like}).kinds
        if not (kinds and kinds[0].family.by_column):
            return False
    return gives_batches(stream, None) is False and recognised(stream, None)[1] is not stream


def convert_whole(source: object, to: Any, options: dict[str, Any]) -> Any:
    """Return all the source's rows in the target."""
    _check(source, to, options)
    schema = Wanted(options.get("schema"), None).schema
    table = described(source, None if schema is None else tuple(schema))
    return convert(Held(table, is_constant=True), to, **options)


def explain_whole(source: object, to: Any, options: dict[str, Any]) -> Plan:
    """Return the plan for `convert_whole`, without reading anything."""
    _check(source, to, options)
    name = type_name(type(source))
    return Plan(name, (Step(name, "numpy.table", None, UNREAD, None),))


def described(source: object, names: Names = None) -> Table:
    """Return one pass over the source as one table. It may leave out columns of other names."""
    tables, nbytes = [], 0
    for each in tables_of(source, *recognised(source, names)):
        tables.append(table := table_of(each))
        # A stream may be endless.
        nbytes = check_size(nbytes + sum(column.stored_bytes() for column in table.columns))
    if not tables:
        raise NoRouteError(f"This {type_name(type(source))} gave no table. Check its input.")
    tables = [table for table in tables if len(table)] or tables[:1]
    return tables[0] if len(tables) == 1 else join("concat", tables)


def refuse_sharing(source: object) -> Table:
    """Raise, for `copy=False`."""
    raise cannot_share(f"a {type_name(type(source))} holds no rows until it is read")


def _check(source: object, to: Any, options: dict[str, Any]) -> None:
    """Raise for a wrong call before anything is read."""
    graph, like = current_graph(), options.get("like")
    if not builds(graph, to, like):
        parse(graph, to, {"like": like})
    # Text may come from anyone, and must not make a server open a file or a URL.
    if isinstance(source, str):
        raise NoRouteError(
            "A str is not an array that any plugin knows. To read Parquet or Arrow files, pass a "
            "pathlib.Path or a pyarrow dataset."
        )
    if options.get("copy") is False:
        refuse_sharing(source)
