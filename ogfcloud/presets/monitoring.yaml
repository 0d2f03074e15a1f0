# Your own parcels, watched with sources that continue. `ogfcloud run study.yaml` fits the model
# once; `ogfcloud update study.yaml`, on a schedule, looks for losses in each new scene and maps each
# new year.
# It has never run against the live services.
#
# The only files to get are your own: the parcels, and the outline of the ground to watch.
# No source here needs an account or bars commercial use. Results carry each one's credit.
name: my-forest
output: out                        # on a cluster, s3://bucket/prefix
year: 2024                         # the year that the labels describe; updates move on from it
grid: {crs: "EPSG:3035", resolution_m: 10}      # outside Europe, use the area's UTM zone
area: area.gpkg                    # with an area, a gap of over 5% in the imagery stops a run

parcels:
  path: parcels.gpkg
  # id: stand_id                   # default: the row number
  label: {column: class, positive: [old], negative: [young]}

layers:
  terrain: {source: terrain}       # Copernicus DEM
  sentinel2: {source: sentinel2, collection: sentinel-2-c1-l2a}     # in leaf: season: [06-01, 09-30]
  alphaearth: {source: alphaearth} # a year is mapped only once its embeddings are published
  # sentinel1: {source: sentinel1} # may need a key in PC_SDK_SUBSCRIPTION_KEY

feature_sets:                      # updates read only the set that is mapped
  sentinel2: [terrain, sentinel2]
  alphaearth: [terrain, alphaearth]

validation:
  buffers_km: [0, 10]              # keep the larger one well below the width of your area

watch:
  layer: sentinel2
  # webhook: ALERTS_URL            # the environment variable that holds its address

update: {retrain: false}           # true validates and fits anew on each new year
