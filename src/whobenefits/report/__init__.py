"""Rendering of result records as terminal text, HTML, dataframes and charts."""
