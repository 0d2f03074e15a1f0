"""Reading and writing files, on disk or at a URL: rasters, vectors and sheets."""
