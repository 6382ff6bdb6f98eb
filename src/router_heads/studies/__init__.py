"""The studies of pairs and of pools, which select on validation and then report on test, and the oracle ceiling."""
