"""Reading a model's files, and turning them into the frozen model that all streams share."""
