"""The cases of `tilewright bench`, and how they are checked, timed and reported."""
