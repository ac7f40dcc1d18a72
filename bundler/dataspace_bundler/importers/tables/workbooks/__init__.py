"""Converts a sheet of an Excel workbook to CSV, which is then read like any other."""
