import polars as pl

from bridgecore.testing import Conformance, Native


def frame(array):
    return pl.DataFrame({str(index): column for index, column in enumerate(array.T)})


VIEWS = {"sliced": lambda x: x[1:], "in two chunks": lambda x: pl.concat([x, x], rechunk=False)}


class TestPolars(Conformance):
    plugin = "polars"
    natives = {
        "polars.frame": Native(make=frame, read=pl.DataFrame.to_numpy, views=VIEWS),
        "polars.series": Native(make=pl.Series, read=pl.Series.to_numpy, views=VIEWS),
        "polars.lazy": Native(
            make=lambda a: pl.DataFrame(a, orient="row").lazy(), dtypes=["int64"]
        ),
    }
