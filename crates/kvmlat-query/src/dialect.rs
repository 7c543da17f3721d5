//! Rewrites two habits of SQL that polars refuses into forms that it accepts.
//!
//! polars names `MAX(x)` and `AVG(x)` both `x`, and then rejects the duplicate. Nor can it run
//! `ORDER BY COUNT(*)`. So each unnamed expression of the outermost `SELECT` is named by its own
//! text, as other databases do, and `ORDER BY` refers to selected expressions by their names.

use sqlparser::ast::{Expr, Ident, OrderBy, OrderByKind, SelectItem, SetExpr, Statement};
use sqlparser::dialect::GenericDialect;
use sqlparser::parser::Parser;

/// `sql` rewritten, or `None` if it is not one plain `SELECT`, and so is best left to polars.
pub(crate) fn adapt(sql: &str) -> Option<String> {
    let mut statements = Parser::parse_sql(&GenericDialect, sql).ok()?;
    let [Statement::Query(query)] = statements.as_mut_slice() else { return None };
    let SetExpr::Select(select) = query.body.as_mut() else { return None };

    let mut named = Vec::new();
    for item in &mut select.projection {
        if let SelectItem::UnnamedExpr(expr) = item
            && !is_column(expr)
            // This stands for several columns, which cannot share a name.
            && !expr.to_string().to_lowercase().contains("columns(")
        {
            *item = SelectItem::ExprWithAlias { alias: Ident::with_quote('"', expr.to_string()), expr: expr.clone() };
        }
        if let SelectItem::ExprWithAlias { expr, alias } = item {
            named.push((expr.to_string(), alias.clone()));
        }
    }
    if let Some(OrderBy { kind: OrderByKind::Expressions(keys), .. }) = &mut query.order_by {
        for key in keys.iter_mut().filter(|key| !is_column(&key.expr) && !matches!(key.expr, Expr::Value(_))) {
            let text = key.expr.to_string();
            let has_quotes = text.contains(['\'', '"']);
            let is_same = |other: &String| *other == text || (!has_quotes && other.eq_ignore_ascii_case(&text));
            if let Some((_, alias)) = named.iter().find(|(selected, _)| is_same(selected)) {
                key.expr = Expr::Identifier(alias.clone());
            }
        }
    }
    Some(query.to_string())
}

fn is_column(expr: &Expr) -> bool {
    match expr {
        Expr::Nested(inner) => is_column(inner),
        _ => matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_)),
    }
}
