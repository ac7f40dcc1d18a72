"""Infers the type of each column of delimited text.

A sample of a column's cells selects its candidate `parsers`. `columns` has a full `scan` test
them, and tries the next candidates until no cell is rejected. `ambiguity` then chooses between
conventions, `lossy_columns` keeps as text what a type would damage, and `report` says what was
done. `fast_patterns`, `cell_patterns` and `outlier_rows` only make the scan quick.
"""
