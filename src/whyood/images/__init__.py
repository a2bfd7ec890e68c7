"""From whatever holds a user's images to decoded ones."""

from whyood.images.decoding.decode import Picture, decode, make_thumbnail
from whyood.images.sample import Sample, Source
from whyood.images.sources import Images, open_source

__all__ = ["Images", "Picture", "Sample", "Source", "decode", "make_thumbnail", "open_source"]
