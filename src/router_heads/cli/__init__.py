"""The command line: each command parses its arguments, calls one workflow, and shows the result or the error."""
