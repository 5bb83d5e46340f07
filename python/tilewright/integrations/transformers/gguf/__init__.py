"""Models from llama.cpp's GGUF files, with their weights left packed."""
