"""From the columns about a model to outcomes, costs and answers."""
