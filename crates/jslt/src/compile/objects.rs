//! Lowers arrays, objects and comprehensions, and resolves the object that each `*` matcher copies.

use std::collections::BTreeSet;

use super::lower::{BodyLowerer, are_all_constant, with_lets};
use crate::ir::{ConstantStr, IrLoop, IrMatcher, IrNode, IrObject};
use crate::json::JsonValue;
use crate::syntax::{self, CompileResult, Expr, ExprKind, ForExpr, LetBinding, SourceSpan};

impl BodyLowerer<'_, '_> {
    pub(super) fn lower_array(&mut self, items: &[Expr], span: SourceSpan) -> CompileResult<IrNode> {
        let items = self.with_matcher_path(Err("in an array"), |this| this.lower_all(items))?;
        Ok(self.fold_constant(are_all_constant(&items), IrNode::Array(items, span)))
    }

    pub(super) fn lower_object(&mut self, object: &syntax::ObjectExpr, span: SourceSpan) -> CompileResult<IrNode> {
        self.with_scope(&object.lets, |this, lets| {
            let mut pairs = Vec::new();
            let mut literal_keys = BTreeSet::new();
            for (key, value) in &object.pairs {
                pairs.push(this.lower_pair(key, value, &mut literal_keys)?);
            }
            let has_computed_key = literal_keys.len() < pairs.len();
            let matcher = object
                .matcher
                .as_ref()
                .map(|matcher| this.lower_matcher(matcher, literal_keys, has_computed_key))
                .transpose()?;
            let is_constant = matcher.is_none()
                && pairs.iter().all(|(key, value)| key.as_constant().and(value.as_constant()).is_some());
            let object = IrNode::Object(Box::new(IrObject { pairs: pairs.into(), has_computed_key, matcher, span }));
            Ok(with_lets(lets, this.fold_constant(is_constant, object)))
        })
    }

    fn lower_pair(
        &mut self,
        key: &Expr,
        value: &Expr,
        literal_keys: &mut BTreeSet<ConstantStr>,
    ) -> CompileResult<(IrNode, IrNode)> {
        let ExprKind::String(name) = &*key.kind else {
            return self.with_matcher_path(Err("under a computed key"), |this| {
                Ok((this.lower_expr(key)?, this.lower_expr(value)?))
            });
        };
        let name = self.alloc_constant_str(name);
        if !literal_keys.insert(name) {
            return Err(key.span.error(format!("the key {name:?} is repeated")));
        }
        let matcher_path = self.matcher_path.clone().map(|path| [path, vec![name]].concat());
        Ok((
            IrNode::Constant(JsonValue::String(name)),
            self.with_matcher_path(matcher_path, |this| this.lower_expr(value))?,
        ))
    }

    fn lower_matcher(
        &mut self,
        matcher: &syntax::MatcherExpr,
        mut excluded: BTreeSet<ConstantStr>,
        has_computed_key: bool,
    ) -> CompileResult<IrMatcher> {
        let path = if has_computed_key { Err("beside a computed key") } else { self.matcher_path.clone() }.map_err(
            |position| {
                let error = matcher.star_span.error(format!("`*` has no object to copy {position}"));
                error.with_help("name the object with a pipe, as in `.customer | {* : .}`")
            },
        )?;
        excluded.extend(matcher.excluded.iter().map(|key| self.alloc_constant_str(key)));
        let step_cost_before = self.step_cost;
        let value = self.with_matcher_path(Ok(Vec::new()), |this| this.lower_expr(&matcher.value))?;
        let step_cost = self.step_cost - step_cost_before + excluded.len() / 8;
        Ok(IrMatcher { path: path.into(), excluded: excluded.into_iter().collect(), value, step_cost })
    }

    pub(super) fn lower_comprehension(&mut self, comprehension: &ForExpr) -> CompileResult<IrNode> {
        let ForExpr { sequence, lets, key, value, filter } = comprehension;
        self.lower_loop(IrNode::For, sequence, lets, filter.as_ref(), key.as_ref(), value)
    }

    /// Lowers a loop over `sequence`. `build_node` wraps it as a comprehension or as `group-by`.
    pub(super) fn lower_loop(
        &mut self,
        build_node: fn(Box<IrLoop>) -> IrNode,
        sequence: &Expr,
        lets: &[LetBinding],
        filter: Option<&Expr>,
        key: Option<&Expr>,
        value: &Expr,
    ) -> CompileResult<IrNode> {
        let (span, sequence) = (sequence.span, self.lower_expr(sequence)?);
        let step_cost_before = self.step_cost;
        self.with_matcher_path(Ok(Vec::new()), |this| {
            this.with_scope(lets, |this, lets| {
                let key = key.map(|key| this.lower_expr(key)).transpose()?;
                let value = this.lower_expr(value)?;
                let filter = filter.map(|filter| this.lower_expr(filter)).transpose()?;
                Ok(build_node(Box::new(IrLoop {
                    sequence,
                    lets,
                    filter,
                    key,
                    value,
                    step_cost: this.step_cost - step_cost_before,
                    span,
                })))
            })
        })
    }
}
