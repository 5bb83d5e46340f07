"""Quantised models in transformers.

quantizer.py   takes over `from_pretrained` for the schemes that we implement, on the CPU
reading.py     fills a model from safetensors files, one matrix at a time
quantizing.py  chooses the weights that `quantize=` is for, and quantises those of a loaded model
saving.py      takes over `save_pretrained` for a model with packed weights
"""
