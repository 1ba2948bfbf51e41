"""Pictures, data sets and the one path from pixels to the network's input."""
