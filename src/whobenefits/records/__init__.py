"""The frozen records that results are made of."""
