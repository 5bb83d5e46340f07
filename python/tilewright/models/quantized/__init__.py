"""Quantised safetensors checkpoints, to and from packed tensors.

schemes.py   what a config declares, and which of that we implement
layouts.py   finds a matrix's tensors among a checkpoint's, and reads them
matrices.py  joins such matrices into a parameter, and takes it apart again for saving
rounding.py  quantises a matrix of floats
"""
