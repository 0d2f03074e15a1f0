"""The interactive map."""

from collections.abc import Iterator

from ogfcloud.report.blocks import Block, Explorer
from ogfcloud.report.explorer.layers import map_layers
from ogfcloud.report.explorer.parcels import parcel_data
from ogfcloud.result import Result


def blocks(result: Result) -> Iterator[Block]:
    """The layers to switch between, and what to say of each parcel."""
    yield Explorer(map_layers(result), parcel_data(result))
