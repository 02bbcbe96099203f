"""The equaliser repairs frames before any model sees them, with no label and no gradient."""
