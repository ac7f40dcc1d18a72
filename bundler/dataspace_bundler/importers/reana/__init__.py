"""REANA's serial workflows, each of which is turned into the text of a module."""
