# Old-growth forest in the Făgăraș Mountains, with the paper's labels and five feature sets.
# It has run only on simulated files, never against the live services.
#
# NON-COMMERCIAL USE ONLY: the labels and FABDEM are both CC BY-NC-SA 4.0. Cite the labels' record.
#
# Put these files in a folder `inputs` beside this one. None needs an account.
#   ogf_labels_predictions.gpkg
#       https://doi.org/10.5281/zenodo.22693148
#   fagaras.gpkg, which is two sites of Natura 2000 (1.4 GB)
#       https://sdi.eea.europa.eu/datashare/s/mwzs9eNsJ9Sn4Q4/download?path=%2F&files=Natura2000_end2024.gpkg
#       ogr2ogr fagaras.gpkg Natura2000_end2024.gpkg naturasite_polygon -where "SITECODE IN ('ROSAC0122', 'ROSAC0381')"
#   N40E020-N50E030_FABDEM_V1-2.zip
#       https://data.bris.ac.uk/datasets/s5hqmjcdj8yo2ibzi9b4ew3sn/N40E020-N50E030_FABDEM_V1-2.zip
#   romania-latest-free.gpkg.zip (OpenStreetMap, ODbL)
#       https://download.geofabrik.de/europe/romania-latest-free.gpkg.zip
#   annual_disturbances_1985_2023_romania.tif, out of the European Forest Disturbance Atlas's zip
#       https://zenodo.org/records/13333034/files/romania.zip?download=1
#
# Then `ogfcloud plan study.yaml` and `ogfcloud run study.yaml`. The imagery is read as it is needed.
name: Făgăraș Mountains
output: out                        # a folder, or s3://bucket/prefix
year: 2020
grid: {crs: "EPSG:3035", resolution_m: 10}
area: inputs/fagaras.gpkg

parcels:
  path: inputs/ogf_labels_predictions.gpkg
  layer: ogf_labels_predictions
  id: parcel_id
  label: {column: ogf_reference_label, positive: [ogf], negative: [non_ogf]}
  forest_type: CORINE_forest_type
  clip:                            # the published shapes are untrimmed
    roads: {path: inputs/romania-latest-free.gpkg.zip, layer: gis_osm_roads_free}
    disturbance: {path: inputs/annual_disturbances_1985_2023_romania.tif, first_year: 1985}
    # classes: positive            # the paper's choice, which lets road distance reveal the label

layers:
  # Without `path`, terrain is Copernicus DEM, which allows commercial use but includes the canopy.
  terrain: {source: terrain, path: inputs/N40E020-N50E030_FABDEM_V1-2.zip}
  roads: {source: roads, path: inputs/romania-latest-free.gpkg.zip}
  worldcover: {source: worldcover}
  # Our own measures, from Sentinel-2. The paper's are HR-VPP, which needs a WEkEO account: download
  # season 1 of 2020 for tiles 34TGR and 35TLL, and write {source: phenology, path: inputs/hrvpp}.
  phenology: {source: phenology, collection: sentinel-2-c1-l2a}
  alphaearth: {source: alphaearth}
  # The paper's version. It exists here for 2020 only, and its provider will remove the NPY tiles.
  # The lasting choice is {source: tessera}. The licence is stated as CC0, CC BY and CC BY-SA.
  tessera: {source: tessera, format: npy, version: "2.0", variant: 2B-L~beta1}
  coordinates: {source: coordinates}

feature_sets:
  baseline: [terrain, roads]
  baseline_conventional_eo: [terrain, roads, worldcover, phenology]
  baseline_alphaearth: [terrain, roads, alphaearth]
  baseline_tessera: [terrain, roads, tessera]
  xy_coords: [coordinates]         # a control: how much skill is mere nearness?

context: false                     # the paper's model, which sees one pixel

validation:
  folds: 6
  trials: 50
  buffers_km: [0, 10, 20]
  search: fast                     # or `paper`, which is far slower

map: {feature_set: baseline_tessera, area_replicates: 1000}
