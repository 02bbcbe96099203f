"""Users' labelled data: where it lies, and how a model scores on it. Nothing here needs torch."""
