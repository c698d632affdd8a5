"""Documents and their batches, `stack` and `concat`. Importing this does not import NumPy."""

from bridgecore.plugin import Registry, deferred, hookimpl

_containers = deferred("bridgecore_documents.containers")
_converting = deferred("bridgecore_documents.converting")
_tables = deferred("bridgecore_documents.tables")


@hookimpl
def bridgecore_register(registry: Registry) -> None:
    """Declare documents and their batches as containers."""
    registry.api(2)
    registry.container(
        "bridgecore_documents.document:Document",
        items="bridgecore_documents.document:values_of",
        rebuild=_containers.rebuild_document,
        join=_containers.join_documents,
        plan=_converting.plan_document,
    )
    registry.container(
        "bridgecore_documents.array:DocumentArray",
        items=_containers.children,
        rebuild=_containers.rebuild_batch,
        join=_containers.join_batches,
        to_columns=_tables.to_columns,
        from_example=_tables.from_example,
        plan=_converting.plan_batch,
    )
