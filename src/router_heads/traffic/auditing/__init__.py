"""Audits a plan on new traffic: whether it keeps its quality and saves money. It fits nothing."""
