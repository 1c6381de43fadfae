"""HTML views. Each parses a request, calls a query or a service, and renders a template."""
