"""The networks, in torch. Each takes uint8 frames and ends in an embedding."""
