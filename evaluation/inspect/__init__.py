"""`m2a inspect`: the paper's diagnostic figures, from a model and a snapshot."""
