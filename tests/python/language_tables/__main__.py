"""`python -m language_tables` brings the Python package up to date with the tables. It needs no build."""

from .modules import up_to_date

for path, text in up_to_date():
    if path.read_text() != text:
        path.write_text(text)
