"""One featuriser a file. `features.catalog` finds them."""
