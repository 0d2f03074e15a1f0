"""The stages of a run, one module each. `ogfcloud.pipeline` lists them."""
