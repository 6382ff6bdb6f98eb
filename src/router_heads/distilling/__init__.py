"""Small encoders that learn to give a teacher's vectors, from inputs alone."""
