"""Engine files and running them. Nothing here needs torch."""
