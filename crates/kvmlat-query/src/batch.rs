//! Collects rows into the columns of a data frame.

use polars::prelude::{
    BooleanChunkedBuilder, ChunkedBuilder, DataFrame, Int64Type, IntoColumn, PrimitiveChunkedBuilder,
    StringChunkedBuilder,
};

use crate::{Error, Schema, Type, Value};

enum Builder {
    Int(PrimitiveChunkedBuilder<Int64Type>),
    Bool(BooleanChunkedBuilder),
    Text(StringChunkedBuilder),
}

/// The rows of one table so far.
pub(crate) struct Batch {
    schema: Schema,
    /// The columns that are kept, each with its place in a row.
    columns: Vec<(usize, Builder)>,
    rows: usize,
}

impl Batch {
    /// An empty batch with the columns of `schema` whose names `keep` accepts.
    pub(crate) fn new(schema: Schema, keep: impl Fn(&str) -> bool) -> Self {
        let builder = |name: &str, kind| match kind {
            Type::Int => Builder::Int(PrimitiveChunkedBuilder::new(name.into(), 0)),
            Type::Bool => Builder::Bool(BooleanChunkedBuilder::new(name.into(), 0)),
            Type::Text => Builder::Text(StringChunkedBuilder::new(name.into(), 0)),
        };
        let kept = schema.columns.iter().enumerate().filter(|(_, (name, _))| keep(name));
        Self { schema, columns: kept.map(|(index, &(name, kind))| (index, builder(name, kind))).collect(), rows: 0 }
    }

    pub(crate) fn rows(&self) -> usize {
        self.rows
    }

    pub(crate) fn push(&mut self, row: &[Value<'_>]) -> Result<(), Error> {
        if row.len() != self.schema.columns.len() {
            return Err(Error::Row(self.schema.name));
        }
        for (index, builder) in &mut self.columns {
            match (builder, &row[*index]) {
                (Builder::Int(column), Value::Int(value)) => column.append_value(*value),
                (Builder::Int(column), Value::Null) => column.append_null(),
                (Builder::Bool(column), Value::Bool(value)) => column.append_value(*value),
                (Builder::Bool(column), Value::Null) => column.append_null(),
                (Builder::Text(column), Value::Text(value)) => column.append_value(value),
                (Builder::Text(column), Value::Null) => column.append_null(),
                _ => return Err(Error::Row(self.schema.name)),
            }
        }
        self.rows += 1;
        Ok(())
    }

    pub(crate) fn finish(self) -> Result<DataFrame, Error> {
        let columns = self.columns.into_iter().map(|(_, builder)| match builder {
            Builder::Int(column) => column.finish().into_column(),
            Builder::Bool(column) => column.finish().into_column(),
            Builder::Text(column) => column.finish().into_column(),
        });
        Ok(DataFrame::new(self.rows, columns.collect())?)
    }
}
