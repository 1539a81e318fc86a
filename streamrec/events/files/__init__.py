"""Reading files: CSV, JSON and Parquet, alone or as a folder of parts."""
