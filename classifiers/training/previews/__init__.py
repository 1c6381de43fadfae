"""Train and evaluate the models that score scenes for previews."""
