"""One small simulated result of every kind."""

from functools import cache

import geopandas as gpd
import numpy as np

from tests import tiny
from tests.stages import test_plots as plots
from tests.stages import test_region as region
from tests.stages.presence import sites

MARKUP = '</script><img src=x onerror="console.error(1)"><b>&amp; 森林'
FORMULA = '=HYPERLINK("x")'
CLASS = "natural <i>forest"
KINDS = ["parcels", "update", "plots", "region", "borrowed", "withheld", "presences"]


class Kinds:
    """Makes each in a folder when it is first asked for."""

    def __init__(self, folder):
        self.folder = folder
        self.get = cache(lambda kind: getattr(self, kind)())

    def parcels(self):
        """Labelled parcels. Two have odd ids, and two thirds of parcel 003 have no data."""
        folder, frame, height = self.folder / "parcels", tiny.make_parcels(), tiny.make_height()
        study = tiny.write_study(folder, aoa={"resolution_m": 100})
        frame.loc[[0, 1], "name"] = MARKUP, FORMULA
        frame.to_file(folder / "parcels.gpkg")
        height[:5, 24:32] = np.nan
        tiny.write_raster(folder / "height.tif", height)
        return study.run(progress=False)

    def update(self):
        """The same after parcel 006 was felled."""
        folder = self.get("parcels").path.parents[2]
        height = tiny.make_height()
        height[:5, 24:32], height[:8, 48:56] = np.nan, 20
        tiny.write_raster(folder / "height.tif", height)
        return tiny.write_study(folder, aoa={"resolution_m": 100}).update(progress=False)

    def plots(self):
        """From wall to wall, with a class, zones and plots that their user has named."""
        folder, named = self.folder / "plots", plots.make_plots()
        named["name"] = [MARKUP, *(f"P{n}" for n in range(1, len(named)))]
        zones = {MARKUP: plots.ZONES["counties"], "parks": "parks.gpkg"}
        labels = plots.LABELS | {"id": "name"}
        study = plots.write_study(folder, named, labels=labels, zones=zones, positive_class=CLASS)
        halves = [plots.box(0, 0, 44, 64), plots.box(44, 0, 90, 64)]
        counties = gpd.GeoDataFrame({"name": [MARKUP, "East"]}, geometry=halves, crs=tiny.CRS)
        counties.to_file(folder / "counties.gpkg")
        return study.run(progress=False)

    def region(self):
        """Plots, parcels without labels, and a map of the forest in a wider area."""
        folder = self.folder / "region"
        region.write_study(folder)
        study = plots.write_study(
            folder,
            parcels={"label": None},
            layers={"forest": {"source": "raster", "path": "forest.tif"}},
            feature_sets={"one": ["height"]},
            aoa=region.AOA,
        )
        return study.run(progress=False)

    def borrowed(self):
        """The plots' model on other ground, which has no labels."""
        height = tiny.make_height()[::-1].copy()
        return plots.travel(self.get("plots"), self.folder / "borrowed", height).run(progress=False)

    def withheld(self):
        """The same on ground where it does not apply."""
        height = tiny.make_height() + 40
        return plots.travel(self.get("plots"), self.folder / "withheld", height).run(progress=False)

    def presences(self):
        """Known sites in two regions."""
        (folder := self.folder / "sites").mkdir(parents=True)
        return sites.write_study(folder, models="logistic").run(progress=False)
