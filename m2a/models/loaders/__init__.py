"""Each source of models, read through its own library."""
