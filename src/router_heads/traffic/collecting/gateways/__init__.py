"""The logs of gateways and tracing tools, read as requests to send again and answers that are already paid for."""
