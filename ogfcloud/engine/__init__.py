"""Where work runs and is kept: cluster, store, cache keys, lease and progress."""
