"""From a stream's answers to its lines, its saved frames, a broker and a hook."""
