"""Reads other tools' files: tables and REANA workflows."""
