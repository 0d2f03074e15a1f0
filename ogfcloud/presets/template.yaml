# A study of your own stands or field plots, and rasters. Relative paths start at this file.
# Check it with `ogfcloud plan study.yaml`, then `ogfcloud run study.yaml`.
name: my-forest
output: out                        # a folder, or s3://bucket/prefix
# year: 2020                       # needed by dated sources
# positive_class: natural forest   # if your labels are of something other than old-growth

grid:
  crs: EPSG:3035                   # projected, in metres: this suits Europe, as does a UTM zone
  resolution_m: 10                 # that of your rasters: finer pixels add time, and no detail
# area: area.gpkg                  # default: the parcels' box, or else the rasters' ground

parcels:
  path: parcels.gpkg               # any vector format and CRS
  # id: stand_id                   # default: the row number
  label:
    column: class
    positive: [old]                # parcels in neither list are mapped, and not trained on
    negative: [young]
  # fold: my_fold                  # your own folds

# With field plots or training polygons, give `labels` in place of `parcels`. All forest is mapped.
# labels:
#   path: plots.csv                # a spreadsheet with longitude and latitude, or any vector file
#   label: {column: class, positive: [old], negative: [young]}
# forest: forest.gpkg              # or a layer of forest shares. Default: all of the area

# zones:                           # hectares for each county, owner or protected area
#   counties: {path: counties.gpkg, column: NAME}

layers:
  height: {source: raster, path: height.tif}
  # species: {source: raster, path: species.tif, categorical: true}   # class codes
  # terrain: {source: terrain, path: dem.tif}
  # scenes: {source: stac, catalog: catalog.json, assets: [red, nir], mask: {asset: cloud, keep: [0]}}
  # xy: {source: coordinates}      # a control: how much skill is mere nearness?

# feature_sets:                    # default: one set of all the imagery
#   baseline: [terrain]
#   full: [terrain, height, scenes]

# context: false                   # see each pixel alone, without the ground around it

validation:
  folds: 6
  trials: 50
  buffers_km: [0, 10]              # well below the width of your area; `auto` chooses one
  search: fast                     # or `paper`, which is far slower

map:
  area_replicates: 200             # refits behind the interval of the classified hectares
  min_patch_ha: 1                  # the smallest patch of old-growth to list

# aoa: {area: region.gpkg, resolution_m: 100}     # where else does the model apply?
