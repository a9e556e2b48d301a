"""The four analyses: load, fit, aggregate and assemble."""
