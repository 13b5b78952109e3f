"""Jobs that are composed of a model's `generate` and `choose`."""
