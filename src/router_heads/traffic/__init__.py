"""All that calls models: the upstreams, the server, and collecting and grading answers."""
