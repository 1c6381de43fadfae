"""Train and evaluate the detector of guns, blades and fire."""
