"""What a stream remembers, as immutable values, and the file that holds them."""
