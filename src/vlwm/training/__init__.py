"""From datasets to a model folder."""
