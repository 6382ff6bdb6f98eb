"""One file for each kind of plan. A subclass of `Plan` that is defined here is found without being listed."""
