"""From raw inputs to a head's branches. Import, `route` and `Router` all go through the featurisers in `kinds/`."""
