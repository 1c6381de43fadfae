"""Back up, restore and move the database. Every copy passes through an SQLite file."""
