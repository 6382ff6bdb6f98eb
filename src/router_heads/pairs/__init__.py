"""Stored pools, the pairs and folds that are views of them, and the bundled pairs."""
