"""Import libraries and data sets into the catalogue. Importers queue screening jobs, and are idempotent."""
