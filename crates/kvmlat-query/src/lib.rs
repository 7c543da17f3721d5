//! Typed tables in batches, written as Parquet or queried with SQL.
