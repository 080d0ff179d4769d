"""Episodes on disk and in memory. Nothing here knows of models or simulators."""
