//! Writes one table as Parquet, holding no more than one row group in memory.

use std::io::Write;

use polars_io::parquet::write::{self, BatchedWriter};

use crate::batch::Batch;
use crate::{Error, Schema, Value};

const ROW_GROUP: usize = 1 << 17;

/// A zstd-compressed Parquet file under construction.
pub struct ParquetWriter<W: Write> {
    schema: Schema,
    batch: Batch,
    file: BatchedWriter<W>,
}

impl<W: Write> ParquetWriter<W> {
    /// Starts a file with the columns of `schema`.
    pub fn new(output: W, schema: Schema) -> Result<Self, Error> {
        let empty = Batch::new(schema, |_| true).finish()?;
        let file = write::ParquetWriter::new(output).batched(empty.schema())?;
        Ok(Self { schema, batch: Batch::new(schema, |_| true), file })
    }

    /// Adds a row.
    pub fn push(&mut self, row: &[Value<'_>]) -> Result<(), Error> {
        self.batch.push(row)?;
        if self.batch.rows() == ROW_GROUP { self.write_group() } else { Ok(()) }
    }

    /// Writes the last rows and the footer, without which the file cannot be read.
    pub fn finish(mut self) -> Result<(), Error> {
        if self.batch.rows() > 0 {
            self.write_group()?;
        }
        self.file.finish()?;
        Ok(())
    }

    fn write_group(&mut self) -> Result<(), Error> {
        let full = std::mem::replace(&mut self.batch, Batch::new(self.schema, |_| true));
        Ok(self.file.write_batch(&full.finish()?)?)
    }
}
