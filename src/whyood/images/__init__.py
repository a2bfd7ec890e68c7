"""From whatever holds a user's images to batches of decoded ones."""

from whyood.images.decoding.decode import Picture, decode, thumbnail
from whyood.images.prefetch import ImageBatch, stream
from whyood.images.sample import Sample, Source
from whyood.images.sources import Images, open_source

__all__ = [
    "ImageBatch",
    "Images",
    "Picture",
    "Sample",
    "Source",
    "decode",
    "open_source",
    "stream",
    "thumbnail",
]
