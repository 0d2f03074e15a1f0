"""Find the ground to map: the parcels' pixels, all forest, or a presence-only study's regions."""

import numpy as np
import shapely
from odc.geo.geobox import GeoBox

from ogfcloud.core.ground import Ground, GroundTile
from ogfcloud.core.parcel_inputs import ParcelInputs
from ogfcloud.core.presence_inputs import PresenceInputs
from ogfcloud.core.run import Run
from ogfcloud.core.shares import from_0_to_1, in_forest_mask
from ogfcloud.core.stage import Outputs
from ogfcloud.cube.items import TileItems
from ogfcloud.cube.shapes import pixel_owners, tiles_with
from ogfcloud.cube.tiles import Cube, CubeTile, Stack
from ogfcloud.engine.records import Ref, put
from ogfcloud.engine.store import Store
from ogfcloud.engine.tasks import task
from ogfcloud.errors import InputError
from ogfcloud.grid import touched_cells
from ogfcloud.parcels.pixels import centre_pixels
from ogfcloud.presence.sampling import is_forest
from ogfcloud.stages.cube import build_layers

_NO_SHARE_NOTED = 0.001


def find_ground(run: Run, inputs: ParcelInputs, cube: Cube) -> tuple[Ground, Outputs]:
    """Give each pixel of forest with data to the parcel that holds its centre, or all to one."""
    layer, grid = run.config.forest_layer, cube.grid
    mask, outputs = build_layers(run, grid, [layer]) if layer else (None, Outputs())
    parcels = inputs.parcels.frame.geometry.to_numpy() if inputs.parcels else None
    ground = ground_in(run, cube, parcels, mask or inputs.forest)
    if not ground.tiles:
        raise InputError(
            "There is no ground to map: no pixel lies in the area, the parcels and the `forest`, "
            "and has data in every layer. Check the CRS and the extent of each."
        )
    return ground, outputs


def ground_in(
    run: Run, cube: Cube, units: np.ndarray | None, forest: Cube | np.ndarray | None = None
) -> Ground:
    """The pixels with data in each of some shapes, within a mask's layer or polygons."""
    grid, tiles = cube.grid, cube.grid.tiles
    stored, within = None, None
    if isinstance(forest, np.ndarray):
        tiles, within = tiles_with(forest, grid), put(run.store, forest)
    if units is not None:
        tiles, stored = tiles_with(units, grid), put(run.store, units)
    tasks = {
        t: find_ground_in(
            cube.tile(t, ()),
            grid.area_in(t),
            stored,
            forest.tile(t, forest.layers) if isinstance(forest, Cube) else within,
        )
        for t in tiles
    }
    return Ground.of(run, run.compute_keyed(tasks), 1 if units is None else len(units))


@task
def find_ground_in(
    store: Store,
    tile: CubeTile,
    area: shapely.Geometry,
    units: Ref[np.ndarray] | None,
    forest: CubeTile | Ref[np.ndarray] | None,
) -> GroundTile:
    """The unit of each pixel of forest in the area that has every layer."""
    inside, valid = touched_cells(area, tile.geobox, centre=True), tile.valid(store)
    inside &= forest_in(store, forest, tile.geobox)
    owners = pixel_owners(store, units, tile.geobox, centre_pixels) if units else np.int8(0)
    inside &= owners >= 0
    return GroundTile.of(np.where(inside & valid, owners, -1), no_data=inside & ~valid)


def forest_in(
    store: Store, forest: CubeTile | TileItems | Ref[np.ndarray] | None, geobox: GeoBox
) -> np.ndarray:
    """A tile's mask of the study's `forest`: a stored layer, one yet to be read, or polygons."""
    if forest is None:
        return np.ones(geobox.shape, bool)
    if isinstance(forest, Ref):
        return pixel_owners(store, forest, geobox, centre_pixels) >= 0
    if isinstance(forest, CubeTile):
        stack, name = forest.read(store), forest.layers[0].name
    else:
        stack, name = Stack([forest.layout], [forest.read(geobox)]), "`forest`"
    shares = stack.rows(np.arange(geobox.height * geobox.width))
    return in_forest_mask(shares.reshape(geobox.shape.yx), name)


def find_forest(run: Run, inputs: PresenceInputs, cube: Cube) -> tuple[Ground, Outputs]:
    """Give each forest cell with data to its region, and count what cannot be mapped."""
    grid, layers = cube.grid, [inputs.settings.forest_layer]
    regions = put(run.store, np.array([*inputs.regions.values()]))
    tasks = {
        t: find_forest_in(cube.tile(t, layers), grid.area_in(t), inputs.forest_band, regions)
        for t in grid.tiles
    }
    ground = Ground.of(run, run.compute_keyed(tasks), len(inputs.regions))
    if not ground.tiles:
        raise InputError(
            f"presences.forest: no cell is over half forest in {inputs.settings.forest} and has "
            "data in every layer. Check that layer's class codes, and the extent of the others."
        )
    cells = ground.left_out
    causes = {"no_data": "some layer has no data there", "no_region": "it is in no region"}
    notes = [
        f"{cells[cause] * grid.cell_ha:,.1f} ha of forest is not mapped, because {reason}."
        for cause, reason in causes.items()
        if cells[cause]
    ]
    if (
        unknown := cells["no_share"] / (ground.pixels.sum() + sum(cells.values()))
    ) > _NO_SHARE_NOTED:
        notes.append(
            f"The forest share has no data for {unknown:.1%} of the area. That ground is not "
            "counted as forest."
        )
    summary = {
        "mapped_forest_ha": ground.pixels.sum() * grid.cell_ha,
        "unmapped_forest_ha": sum(cells[cause] for cause in causes) * grid.cell_ha,
    }
    return ground, Outputs(summary, notes)


@task
def find_forest_in(
    store: Store, tile: CubeTile, area: shapely.Geometry, band: int, regions: Ref[np.ndarray]
) -> GroundTile:
    """The region of each forest cell in the area that has every layer."""
    inside = touched_cells(area, tile.geobox, centre=True)
    shares = np.full(inside.shape, np.nan, np.float32)
    for pixels, rows in tile.batches(store, inside):
        shares.flat[pixels] = rows[:, band]
    what = f"presences.forest: {tile.layers[0].bands[band]}"
    remedy = "Give 1 for forest and 0 for other ground, or a `landcover` layer's share"
    forest, valid = is_forest(from_0_to_1(shares, what, remedy)), tile.valid(store)
    owners = pixel_owners(store, regions, tile.geobox, centre_pixels).astype(np.int8)
    return GroundTile.of(
        np.where(forest & valid, owners, -1),
        no_data=forest & ~valid,
        no_region=forest & valid & (owners < 0),
        no_share=inside & np.isnan(shares),
        open_land=~forest & ~np.isnan(shares),
    )
