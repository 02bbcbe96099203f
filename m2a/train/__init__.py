"""Making a model to serve: fine-tuning it, calibrating it, and exporting it."""
