"""Results as terminal tables, files, plots and a page."""
