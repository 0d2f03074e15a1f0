# The Făgăraș model applied to the Carpathians' forest, with hectares by country.
# It has never run against the live services. A run reads about 240 GB of TESSERA tiles twice.
#
# NON-COMMERCIAL USE ONLY: the labels and FABDEM are both CC BY-NC-SA 4.0. Cite the labels' record.
#
# Put these files in a folder `inputs` beside this one. None needs an account.
#   ogf_labels_predictions.gpkg
#       https://doi.org/10.5281/zenodo.22693148
#   fagaras.gpkg, which is two sites of Natura 2000 (1.4 GB)
#       https://sdi.eea.europa.eu/datashare/s/mwzs9eNsJ9Sn4Q4/download?path=%2F&files=Natura2000_end2024.gpkg
#       ogr2ogr fagaras.gpkg Natura2000_end2024.gpkg naturasite_polygon -where "SITECODE IN ('ROSAC0122', 'ROSAC0381')"
#   carpathians.gpkg, out of the EEA's massifs. Fetch the .shx, .dbf and .prj in the same way
#       https://sdi.eea.europa.eu/datashare/s/wcYJyztMRoCz4Kq/download?path=%2F&files=m_massifs_v1.shp
#       ogr2ogr carpathians.gpkg m_massifs_v1.shp -sql "SELECT * FROM m_massifs_v1 WHERE m_massive = 'carp' ORDER BY area_km2 DESC LIMIT 1"
#   N40E010-N50E020_FABDEM_V1-2.zip and N40E020-N50E030_FABDEM_V1-2.zip
#       https://data.bris.ac.uk/datasets/s5hqmjcdj8yo2ibzi9b4ew3sn/ and then the name
#   The seven extracts under `roads` below (OpenStreetMap, ODbL)
#       https://download.geofabrik.de/europe/ and then the name
#   CNTR_RG_01M_2024_3035.gpkg, Eurostat's countries (© EuroGeographics, non-commercial use)
#       https://gisco-services.ec.europa.eu/distribution/v2/countries/gpkg/ and then the name
#   annual_disturbances_1985_2023_romania.tif, out of the European Forest Disturbance Atlas's zip
#       https://zenodo.org/records/13333034/files/romania.zip?download=1
#
# Then `ogfcloud plan study.yaml` and `ogfcloud run study.yaml`.
name: Carpathians
output: out                        # a folder, or s3://bucket/prefix
year: 2020
grid: {crs: "EPSG:3035", resolution_m: 10}
area: inputs/fagaras.gpkg          # where the model is trained, validated and mapped

parcels:
  path: inputs/ogf_labels_predictions.gpkg
  layer: ogf_labels_predictions
  id: parcel_id
  label: {column: ogf_reference_label, positive: [ogf], negative: [non_ogf]}
  forest_type: CORINE_forest_type
  clip:                            # the published shapes are untrimmed
    roads: {path: inputs/romania-latest-free.gpkg.zip, layer: gis_osm_roads_free}
    disturbance: {path: inputs/annual_disturbances_1985_2023_romania.tif, first_year: 1985}

layers:
  terrain:
    source: terrain
    path: [inputs/N40E020-N50E030_FABDEM_V1-2.zip, inputs/N40E010-N50E020_FABDEM_V1-2.zip]
  roads:
    source: roads
    path:
      - inputs/romania-latest-free.gpkg.zip
      - inputs/ukraine-latest.osm.pbf
      - inputs/slovakia-latest.osm.pbf
      - inputs/poland-latest.osm.pbf
      - inputs/hungary-latest.osm.pbf
      - inputs/czech-republic-latest.osm.pbf
      - inputs/serbia-latest.osm.pbf
  # The paper's version. It exists here for 2020 only, and its provider will remove the NPY tiles.
  # The lasting choice is {source: tessera}. The licence is stated as CC0, CC BY and CC BY-SA.
  tessera: {source: tessera, format: npy, version: "2.0", variant: 2B-L~beta1}
  forest: {source: worldcover, product: tree_cover, year: 2020}

feature_sets:
  baseline_tessera: [terrain, roads, tessera]

context: false                     # the paper's model, which sees one pixel

validation:
  folds: 6
  trials: 50
  buffers_km: [0, 10, 20]
  search: fast                     # or `paper`, which is far slower

map: {feature_set: baseline_tessera, area_replicates: 1000}

aoa:
  area: inputs/carpathians.gpkg
  resolution_m: 100
  forest: forest                   # a cell is forest if at least half of it is trees
  map: true                        # also map all of that forest at 10 m, streamed and not stored

zones:                             # the table `region_zones` has the range's hectares by country
  countries: {path: inputs/CNTR_RG_01M_2024_3035.gpkg, column: NAME_ENGL}
