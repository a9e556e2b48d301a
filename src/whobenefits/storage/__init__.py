"""The saved file: one explicit schema for each format version, and migrations between them."""
