"""Turns the columns that describe an input into what the featurisers take."""
