"""What a study does beside running: plan, update, prune, and submit to Kubernetes."""
