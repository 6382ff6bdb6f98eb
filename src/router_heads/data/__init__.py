"""Stored pools, the pairs and folds that are views of them, the bundled pairs, and the import of users' logs."""
