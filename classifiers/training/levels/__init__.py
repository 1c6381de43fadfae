"""Train and evaluate the levels model. Training also rebuilds the catalogue's estimates."""
