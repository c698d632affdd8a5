"""Ray Data for bridgecore: datasets and their shards are streams of Arrow tables."""

from bridgecore.plugin import Registry, deferred, hookimpl

ops = deferred("bridgecore_ray._ops")


@hookimpl
def bridgecore_register(registry: Registry) -> None:
    """Declare Ray Data's streams."""
    registry.stream("ray.data:Dataset", ops.dataset_tables)
    registry.stream("ray.data:DataIterator", ops.tables, shard=True)
    # What `Dataset.iterator()` gives is no shard: it has all rows.
    whole = "ray.data._internal.iterator.iterator_impl:DataIteratorImpl"
    registry.stream(whole, ops.iterator_tables)
