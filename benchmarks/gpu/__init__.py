"""What runs on a GPU machine that has only nvcc and PyTorch. Nothing here imports Tilewright."""
