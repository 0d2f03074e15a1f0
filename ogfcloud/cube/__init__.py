"""The stored cube: layers in sharded Zarr, and the table of labelled pixels drawn from them."""
