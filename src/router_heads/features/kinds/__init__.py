"""One featuriser a file. `features.branches` finds them."""
