"""Reading files: CSV, JSON Lines and Parquet."""
