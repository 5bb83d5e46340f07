"""A whole step of one of our own families, as one kernel of the public operators.

weights.py  the model, as the kernel takes it. `tilewright.models.gather` reads that from the modules
memory.py   the caches, and where a step's requests are in them
mixers.py   latent attention and KDA
step.py     the kernel
"""
