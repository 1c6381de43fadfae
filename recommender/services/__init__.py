"""Operations that write to the database: screening, previews, recordings and ratings."""
