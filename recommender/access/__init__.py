"""Authentication, and which films and actions a request is allowed."""
