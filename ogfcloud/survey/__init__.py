"""Field surveys: where to go, and the hectares and accuracy that follow from what was found."""
