"""Loss of canopy, from each new scene: against a pixel's own history and the forest around it."""
