# A SIMULATED mountain range: nothing here describes a real forest.
# Labels come from raw records, and every analysis is on.
# Edit this file and run it again with `ogfcloud run study.yaml`. Only what changed is redone.
name: Simulated mountains, with every analysis
simulated: true
output: out
year: $year
grid: {crs: "$crs", resolution_m: $resolution_m}

parcels:
  path: simulated/stands.gpkg
  id: parcel_id
  rules:
    age: age
    age_year: 2015
    plans:
      - {path: simulated/plan_2012.gpkg, age: age, year: 2012}
      - {path: simulated/plan_2019.gpkg, age: age, year: 2019}
    virgin_forest: simulated/virgin_forest.gpkg
    disturbance_flag: {column: disturbance, harmless: [none]}
  clip:
    roads: simulated/roads.gpkg
    disturbance: {path: simulated/disturbance.tif, first_year: 2001}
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
  forest: {source: raster, path: simulated/forest_mask.tif}

feature_sets:
  coordinates: [coordinates]  # a control: it knows nothing of forest, so a buffer removes its skill
  terrain: [terrain]
  scenes: [terrain, scenes]
  embeddings: [terrain, embeddings]

context: false  # the paper's model, which sees one pixel

validation:
  buffers_km: auto
  # These three, area_replicates and sweep_km are cut for speed. Leave them out of a real study.
  trials: 10
  max_trees: 100
  pixels_per_parcel: 8
map: {area_replicates: 50}
aoa: {forest: forest}

analyses:
  all: true
  sweep_km: [0, 1, 2, 3, 4, 6, 8, 10, 12, 15, 20, 25, 30]
  existing_maps:
    Inventory: {vector: simulated/existing_inventory.gpkg}
    Probability map: {raster: simulated/existing_probability.tif}
