"""Arguments in, one call, errors out."""
