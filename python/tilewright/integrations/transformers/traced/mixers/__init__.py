"""Tables that map parts of transformers' modelling code onto our operators. Importing one registers it."""

from tilewright.integrations.transformers.traced.mixers import deepseek_v4, glm5_next, recurrent

__all__ = ["deepseek_v4", "glm5_next", "recurrent"]
