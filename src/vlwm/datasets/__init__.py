"""Opening, collecting, converting and inspecting datasets."""
