"""From an accepted request to its answer: the queue, the engine, and the thread that computes."""
