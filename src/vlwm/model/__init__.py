"""The world model: encoders, predictors and the module that joins them."""
