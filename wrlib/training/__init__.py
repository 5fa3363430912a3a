"""The training `loop`, and the tasks of the two papers, which supply its batches and its loss."""
