"""Adapters from `tilewright.models` to transformers, vLLM and SGLang.

`tilewright.torch` has the names for users, and the engines find their plugins by entry point.
"""
