# High conservation value forest in Sweden, from known sites alone, after Bubnicki et al. (2024),
# doi 10.1038/s43247-024-01325-7. It follows the paper's text, and does not claim its exact
# predictors. Put your own files in data/, check the class codes, then run
# `ogfcloud plan study.yaml`.
#
# The codes are for the 2018 base layer of the national land cover (NMD). They agree with users'
# copies of its legend, and were never run on the map itself. Check those marked CHECK against the
# legend that came with your file. NMD 2023 has 200-228 for wetland in place of 2, and 411-413 and
# 4211-4233 for open land in place of 41-42. It adds low mountain forest (23, 43, 230), which is
# mapped only if you add it to shares.forest and relative_to.codes.
name: sweden-hcvf
output: out                        # a folder, or s3://bucket/prefix
grid: {crs: EPSG:3006, resolution_m: 100}

presences:
  path: data/hcvf.gpkg             # polygons of known sites
  forest: cover:forest             # cells over half forest are mapped
  regions: {path: data/regions.gpkg, column: name}     # a model for each; also the area
  min_patch_ha: 10
  exclusion_km: 1
  spacing_km: 5
  square_km: 20
  max_correlation: 0.7
  sets:                            # the paper's alternatives to `selected`
    global: {by_region: false}
    full: {prune: false}
    full_xy: {prune: false}
    onescale: {prune: false, windows: false}
    onescale_xy: {prune: false, windows: false}
    baseline:
      prune: false
      bands: ["elevation:mean", "height:mean", "cover:dist_roads_m", "cover:logged"]
    baseline_xy:
      prune: false
      bands: ["elevation:mean", "height:mean", "cover:dist_roads_m", "cover:logged",
              "xy:easting_m", "xy:northing_m"]
  # checks:                        # outside data: polygons are stands, points are plots
  #   management: {path: data/stands.gpkg, column: goal, order: [PG, PE, NM, NF]}
  #   age: {path: data/plots.gpkg, column: age, breaks: [40, 80, 120]}

layers:
  cover:
    source: landcover
    path: data/nmd.tif             # the national land cover, at 10 m
    nodata: 0                      # ground outside the map, which the file may not mark
    shares:
      forest: [111-117, 121-127]   # as in the paper, without logged ground
      broadleaf: [115-117, 125-127]
      logged: [118, 128]
      open: 41-42                  # CHECK
      wetland: 2                   # CHECK
      farmland: 3
      water: 61-62
    diversity:
      forest: [111-117, 121-127]
      natural: [2, 41-42, 61-62, 111-117, 121-127]     # CHECK
    distances: {roads: 53, built: 51-52}
    windows_km: &windows [0.3, 0.5, 1.1, 5.1, 10.1]
  height:
    source: statistics
    path: data/tree_height.tif     # 0, not nodata, where there are no trees
    relative_to: {path: data/nmd.tif, codes: [111-118, 121-128], window_km: 10.1}
    windows_km: [0.3, 0.5, 1.1]
  change:
    source: landcover
    path: data/lossyear.tif        # Global Forest Change; list the tiles if there are several
    merge: data/gain.tif           # 0 is no change in both, so neither may mark it as nodata
    shares: {changed: 1-20}        # loss in 2001-2020, or gain (1) in 2000-2012
    windows_km: *windows
  elevation: {source: statistics, path: data/dem.tif, windows_km: *windows}
  slope: {source: statistics, path: data/slope.tif, windows_km: *windows}      # gdaldem slope
  lights: {source: raster, path: data/night_lights.tif}
  population: {source: raster, path: data/population.tif}                     # 0 where nobody lives
  xy: {source: coordinates}

feature_sets:
  selected: &all [cover, height, change, elevation, slope, lights, population]
  global: *all
  full: *all
  full_xy: &all_xy [cover, height, change, elevation, slope, lights, population, xy]
  onescale: *all
  onescale_xy: *all_xy
  baseline: [cover, height, elevation]
  baseline_xy: [cover, height, elevation, xy]
models: [random_forest, logistic]
map: {feature_set: selected, model: random_forest}

validation:
  folds: 10
  buffers_km: [0, 12]              # the paper has none; height:relative_1100m draws on 11.2 km
