# A SIMULATED mountain range: nothing here describes a real forest.
# Edit this file and run it again with `ogfcloud run study.yaml`. Only what changed is redone.
name: Simulated mountains
simulated: true
output: out
year: $year
grid: {crs: "$crs", resolution_m: $resolution_m}

parcels:
  path: simulated/parcels.gpkg
  id: parcel_id
  label: {column: status, positive: [old-growth], negative: [managed]}  # the rest are only mapped
  forest_type: forest_type

layers:
  coordinates: {source: coordinates}
  terrain: {source: terrain, catalog: simulated/catalog.json, asset: elevation}
  scenes:
    source: stac
    catalog: simulated/catalog.json
    assets: [red, nir, swir16]
    mask: {asset: cloud, keep: [0]}
  embeddings: {source: stac, catalog: simulated/catalog.json, assets: [embedding]}

feature_sets:
  coordinates: [coordinates]  # a control: it knows nothing of forest, so a buffer removes its skill
  terrain: [terrain]
  scenes: [terrain, scenes]
  embeddings: [terrain, embeddings]

validation:
  buffers_km: [0, 10]
  # These three, and area_replicates, are cut for speed. Leave them out of a real study.
  trials: 10
  max_trees: 100
  pixels_per_parcel: 8
map: {area_replicates: 50}
