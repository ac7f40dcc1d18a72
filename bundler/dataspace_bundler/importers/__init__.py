"""Reading other tools' files: tables, REANA workflows and Reflow bundles."""
