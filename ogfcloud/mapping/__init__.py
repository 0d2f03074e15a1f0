"""From scores to maps: calibration, applicability and rasters."""
