"""The featurisers, one in each module. `features.branches` finds them."""
