"""Documents, beside dataclasses and dicts of tensors. `n` counts documents."""

from dataclasses import dataclass

import torch

from bridgecore.documents import Document, DocumentArray
from bridgecore_torch import TorchTensor
from results import plain
from wide.jobs import Job, floats, pa, words
from wide.joins import checked_stack  # noqa: F401

COUNTS = (4, 1000)


class Image(Document):
    pixels: TorchTensor[3, 8, 8]
    caption: str


class Post(Document):
    image: Image
    embedding: TorchTensor[64]


@dataclass
class PlainImage:
    pixels: torch.Tensor
    caption: str


@dataclass
class PlainPost:
    image: PlainImage
    embedding: torch.Tensor


class CheckedImage:
    def __init__(self, *, pixels, caption):
        if type(pixels) is not torch.Tensor or pixels.shape != (3, 8, 8):
            raise TypeError
        self.pixels, self.caption = pixels, caption


class CheckedPost:
    def __init__(self, *, image, embedding):
        is_tensor = type(embedding) is torch.Tensor
        if type(image) is not CheckedImage or not is_tensor or embedding.shape != (64,):
            raise TypeError
        self.image, self.embedding = image, embedding


Posts = DocumentArray[Post]


class Sample:
    """The same posts in each form that a job starts from."""

    def __init__(self, n):
        self.arrays = list(zip(floats(n, 3, 8, 8), words(n), floats(n, 64), strict=True))
        self.tensors = [(torch.tensor(p), c, torch.tensor(e)) for p, c, e in self.arrays]
        self.documents, self.plain = documents(self.tensors), dataclasses(self.tensors)
        self.unstacked, self.stacked = Posts(self.documents), Posts(self.documents).stack()
        self.columns = collated(self.plain)
        self.table = to_arrow(self.columns)
        self.indices, self.mask = list(range(n))[::-3], floats(n) < 0.9


def documents(rows):
    return [Post(image=Image(pixels=p, caption=c), embedding=e) for p, c, e in rows]


def dataclasses(rows):
    return [PlainPost(PlainImage(p, c), e) for p, c, e in rows]


def checked_classes(rows):
    return [CheckedPost(image=CheckedImage(pixels=p, caption=c), embedding=e) for p, c, e in rows]


def collated(posts, stack=torch.stack):
    pixels = stack([post.image.pixels for post in posts])
    captions = [post.image.caption for post in posts]
    return PlainPost(PlainImage(pixels, captions), stack([post.embedding for post in posts]))


def checked_half(tensor):
    """Refuse values that would become infinite."""
    low, high = tensor.aminmax()
    if not -65504 <= low.item() <= high.item() <= 65504:
        raise OverflowError
    return tensor.half()


def changed(post, of_tensor, of_text=lambda text: text):
    image = PlainImage(of_tensor(post.image.pixels), of_text(post.image.caption))
    return PlainPost(image, of_tensor(post.embedding))


def selected(post, indices):
    positions = torch.tensor(indices)
    return changed(post, lambda t: t.index_select(0, positions), lambda c: [c[i] for i in indices])


def joined(posts):
    pixels = torch.cat([post.image.pixels for post in posts])
    captions = [caption for post in posts for caption in post.image.caption]
    return PlainPost(PlainImage(pixels, captions), torch.cat([post.embedding for post in posts]))


def rows_of(post):
    return dataclasses(zip(post.image.pixels, post.image.caption, post.embedding, strict=True))


def to_arrow(post):
    pixels = post.image.pixels.numpy().flatten()
    for length in (8, 8, 3):
        pixels = pa.FixedSizeListArray.from_arrays(pixels, length)
    embedding = pa.FixedSizeListArray.from_arrays(post.embedding.numpy().flatten(), 64)
    caption = pa.array(post.image.caption, pa.string())
    return pa.table({"image.pixels": pixels, "image.caption": caption, "embedding": embedding})


def from_arrow(table):
    pixels = table["image.pixels"].chunk(0).values.values.values.to_numpy().reshape(-1, 3, 8, 8)
    embedding = table["embedding"].chunk(0).flatten().to_numpy().reshape(-1, 64).copy()
    image = PlainImage(torch.from_numpy(pixels.copy()), table["image.caption"].to_numpy().tolist())
    return PlainPost(image, torch.from_numpy(embedding))


def fields(x):
    if isinstance(x, list):
        return list(map(fields, x))
    return plain([x.image.pixels, x.image.caption, x.embedding] if hasattr(x, "image") else x)


def _job(name, ours, *peers, **options):
    return Job(name, "Sample(n)", ours, list(peers), view=fields, **options)


SHARED = "(torch.from_numpy(p), c, torch.from_numpy(e)) for p, c, e in x.arrays"
TO_NUMPY = "changed({}, torch.Tensor.numpy)"
JOBS = [
    _job(
        "build from tensors",
        "documents(x.tensors)",
        "dataclasses(x.tensors)",
        checked=("checked_classes(x.tensors)",),
    ),
    _job(
        "build from arrays",
        "documents(x.arrays)",
        f"dataclasses({SHARED})",
        checked=(f"checked_classes({SHARED})",),
    ),
    _job(
        "collate",
        "Posts.collate(x.documents)",
        "collated(x.plain)",
        checked=("collated(x.plain, checked_stack)",),
    ),
    _job(
        "stack",
        "Posts(x.documents).stack()",
        "collated(x.plain)",
        checked=("collated(x.plain, checked_stack)",),
    ),
    _job("unstack", "list(x.stacked[:].unstack())", "rows_of(x.columns)"),
    _job("read a nested field", "x.unstacked.image.pixels", "[p.image.pixels for p in x.plain]"),
    _job("read each stacked row", "[p.embedding for p in x.stacked]", "list(x.columns.embedding)"),
    _job("select by indices", "x.stacked[x.indices]", "selected(x.columns, x.indices)"),
    _job(
        "select by a mask", "x.stacked[x.mask]", "selected(x.columns, x.mask.nonzero()[0].tolist())"
    ),
    _job("select a slice", "x.stacked[1:-1]", "changed(x.columns, *[lambda c: c[1:-1]] * 2)"),
    _job("concat 8 batches", "concat([x.stacked] * 8)", "joined([x.columns] * 8)"),
    _job("stacked to numpy", "convert(x.stacked, 'numpy')", TO_NUMPY.format("x.columns")),
    _job(
        "unstacked to numpy",
        "list(convert(x.unstacked, 'numpy'))",
        f"[{TO_NUMPY.format('p')} for p in x.plain]",
    ),
    _job(
        "stacked to float16",
        "convert(x.stacked, dtype='float16')",
        "changed(x.columns, torch.Tensor.half)",
        narrows=True,
        checked=("changed(x.columns, checked_half)",),
    ),
    _job("stacked to Arrow", "convert(x.stacked, 'arrow')", "to_arrow(x.columns)"),
    _job(
        "unstacked to Arrow",
        "convert(x.unstacked, 'arrow')",
        "to_arrow(collated(x.plain))",
        checked=("to_arrow(collated(x.plain, checked_stack))",),
    ),
    _job("from Arrow", "convert(x.table, Posts)", "from_arrow(x.table)"),
]
