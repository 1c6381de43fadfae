"""Train and evaluate the model that segments TV recordings."""
