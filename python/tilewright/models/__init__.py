"""The layers of the models that we know, and a whole step of one on packed tokens. It knows no engine."""
