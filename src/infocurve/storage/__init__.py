"""How results are kept: atomic files, Parquet with its provenance, and every schema."""
