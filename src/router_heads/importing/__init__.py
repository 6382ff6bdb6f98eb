"""Users' files, and the pair that is made from them."""
