"""The analyses that a study can switch on, one module each. `config.analyses` lists them."""
