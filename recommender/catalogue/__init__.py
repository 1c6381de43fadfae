"""Each film's stored score, and the in-memory snapshot of all of them."""
