"""From the columns about an input to what the featurisers take."""
