"""The lexer and the parser, which turn a module's text into an immutable syntax tree."""
