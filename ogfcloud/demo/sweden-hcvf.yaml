# A SIMULATED country: nothing here describes a real forest.
# Value follows elevation in Mountains, little logging in North, tree height in South and broadleaf
# trees in Coast. Night lights drive nothing. Half of the valuable forest is known.
name: Simulated country
simulated: true
output: out
grid: {crs: "$crs", resolution_m: $resolution_m}

presences:
  path: simulated/sites.gpkg
  forest: cover:forest
  regions: {path: simulated/regions.gpkg, column: name}
  spacing_km: 0.7   # these two suit a small country; the defaults are 5 and 20
  square_km: 4
  sets:
    global: {by_region: false}
    onescale: {windows: false, prune: false}
    baseline: {prune: false, bands: ["elevation:mean", "height:mean", "cover:logged"]}
  checks:
    stands: {path: simulated/stands.gpkg, column: naturalness, order: &order [managed, semi-natural, natural]}
    plots: {path: simulated/plots.gpkg, column: naturalness, order: *order}

layers:
  cover:
    source: landcover
    path: simulated/cover.tif
    shares: {forest: 111-118, broadleaf: 115, logged: 118}
    distances: {built: 51}
    windows_km: [0.3, 1.1]
  height: {source: statistics, path: simulated/height.tif, windows_km: [0.3, 1.1]}
  elevation: {source: statistics, path: simulated/elevation.tif, statistics: mean, windows_km: 1.1}
  lights: {source: raster, path: simulated/lights.tif}

feature_sets:
  selected: &all [cover, height, elevation, lights]   # the first is mapped
  global: *all
  onescale: *all
  baseline: [cover, height, elevation]
models: [random_forest, logistic]

validation:
  buffers_km: [0, 1.5]
  # These two are cut for speed. Leave them out of a real study.
  folds: 4
  max_trees: 40
