"""Turn what a recorder captured of a thread into a `callchain`, and find the name of each frame in it."""
