"""Array functions that turn imagery into predictors."""
