"""Conservation value from known sites alone, after Bubnicki et al. (2024)."""
