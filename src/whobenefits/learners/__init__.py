"""Regression learners for outcome, propensity and CATE models, independent of the study design."""
