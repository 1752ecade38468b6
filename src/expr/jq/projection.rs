//! Computes which parts of its input and of its variables a jq script can read.
//!
//! This is a backward analysis, from the projection required of a term's results to that of its input.
//! Unknown constructs require the full input.

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Pattern, Term};
use jaq_core::path::Part;
use jslt::json::Projection;

use super::syntax::{JqTerm, as_string_literal};
use crate::expr::bounded_projection::BoundedProjection;

/// Returns the projections of the input and of each of `variables`, whose names include the `$`.
pub fn analyze<'s>(script: &JqTerm<'s>, variables: &[&'s str]) -> (Projection, Vec<Option<Projection>>) {
    let mut analyzer = JqProjectionAnalyzer {
        variables: variables.iter().map(|name| (*name, None)).collect(),
        definitions: Vec::new(),
    };
    let input = analyzer.analyze_term(script, &BoundedProjection::full());
    (
        input.into(),
        analyzer.variables.into_iter().map(|(_, projection)| projection.map(BoundedProjection::into)).collect(),
    )
}

struct JqProjectionAnalyzer<'s> {
    /// Variables in scope, innermost last, with the projection read of each so far.
    variables: Vec<(&'s str, Option<BoundedProjection>)>,
    /// Definitions in scope, with their arity and the projection of their input.
    definitions: Vec<(&'s str, usize, BoundedProjection)>,
}

impl<'s> JqProjectionAnalyzer<'s> {
    /// Analyzes `terms` whose results are required in full.
    fn analyze_in_full<'t>(&mut self, terms: impl IntoIterator<Item = &'t JqTerm<'s>>) -> BoundedProjection
    where
        's: 't,
    {
        terms.into_iter().fold(BoundedProjection::empty(), |projection, term| {
            projection.union(&self.analyze_term(term, &BoundedProjection::full()))
        })
    }

    /// Analyzes a `term` whose results are used only as scalars or for their truthiness.
    fn analyze_as_scalar(&mut self, term: &JqTerm<'s>) -> BoundedProjection {
        self.analyze_term(term, &BoundedProjection::empty())
    }

    fn analyze_term(&mut self, term: &JqTerm<'s>, required: &BoundedProjection) -> BoundedProjection {
        match term {
            Term::Id => required.clone(),
            Term::Recurse => BoundedProjection::full(),
            Term::Num(_) | Term::Break(_) | Term::Arr(None) => BoundedProjection::empty(),
            Term::Str(_, parts) => self.analyze_in_full(
                parts.iter().filter_map(|part| if let StrPart::Term(term) = part { Some(term) } else { None }),
            ),
            Term::Arr(Some(items)) => self.analyze_term(items, &required.get_elements()),
            Term::Obj(members) => members.iter().fold(BoundedProjection::empty(), |projection, member| {
                projection.union(&self.analyze_member(&member.0, member.1.as_ref(), required))
            }),
            Term::Neg(operand) => self.analyze_as_scalar(operand),
            Term::BinOp(left, operator, right) => self.analyze_binary_op(left, operator, right, required),
            Term::Label(_, body) => self.analyze_term(body, required),
            Term::Fold(_, source, pattern, parts) => {
                let (start, rest) = parts.split_at(parts.len().min(1));
                let (_, item) = self.analyze_binding(pattern, |analyzer| analyzer.analyze_in_full(rest));
                self.analyze_term(source, &item).union(&self.analyze_in_full(start))
            }
            Term::TryCatch(body, handler) => {
                // `error` reads its value in full, and other errors mention only scalars and types.
                self.analyze_in_full(handler.as_deref());
                self.analyze_term(body, required)
            }
            Term::IfThenElse(branches, otherwise) => {
                let last = self.analyze_term(otherwise.as_deref().unwrap_or(&Term::Id), required);
                branches.iter().fold(last, |projection, (condition, then)| {
                    projection.union(&self.analyze_as_scalar(condition)).union(&self.analyze_term(then, required))
                })
            }
            Term::Def(defs, rest) => {
                let outer_length = self.definitions.len();
                defs.iter().for_each(|def| self.analyze_definition(def.name, &def.args, &def.body));
                let projection = self.analyze_term(rest, required);
                self.definitions.truncate(outer_length);
                projection
            }
            Term::Call(name, arguments) => self.analyze_call(name, arguments, required),
            Term::Var(name) => {
                if let Some((_, projection)) = self.variables.iter_mut().rfind(|(variable, _)| variable == name) {
                    *projection = Some(projection.take().unwrap_or_else(BoundedProjection::empty).union(required));
                }
                BoundedProjection::empty()
            }
            Term::Path(base, path) => {
                let mut keys = BoundedProjection::empty();
                let base_required = path
                    .0
                    .iter()
                    .rfold(required.clone(), |inner, (part, _)| self.analyze_path_step(part, inner, &mut keys));
                self.analyze_term(base, &base_required).union(&keys)
            }
        }
    }

    fn analyze_member(
        &mut self,
        key: &JqTerm<'s>,
        value: Option<&JqTerm<'s>>,
        required: &BoundedProjection,
    ) -> BoundedProjection {
        match (key, as_string_literal(key), value) {
            (Term::Var(name), _, None) => self.analyze_term(key, &required.get_member(&name[1..])),
            (_, Some(name), None) => BoundedProjection::key(&name, required.get_member(&name)),
            (_, Some(name), Some(value)) => self.analyze_term(value, &required.get_member(&name)),
            (_, None, Some(value)) => self.analyze_in_full([key, value]),
            (_, None, None) => self.analyze_in_full([key]).union(&BoundedProjection::full()),
        }
    }

    /// Returns what the path step `part` reads of its base, and adds what its computed keys read to `keys`.
    fn analyze_path_step(
        &mut self,
        part: &Part<JqTerm<'s>>,
        inner: BoundedProjection,
        keys: &mut BoundedProjection,
    ) -> BoundedProjection {
        let computed: Vec<_> = match part {
            Part::Range(None, None) => return BoundedProjection::children(inner),
            Part::Index(Term::Num(_)) => return BoundedProjection::elements(inner),
            Part::Index(key) => match as_string_literal(key) {
                Some(name) => return BoundedProjection::key(&name, inner),
                None => vec![key],
            },
            Part::Range(start, end) => start.iter().chain(end).collect(),
        };
        *keys = self.analyze_in_full(computed).union(keys);
        BoundedProjection::full()
    }

    fn analyze_binary_op(
        &mut self,
        left: &JqTerm<'s>,
        operator: &BinaryOp<&'s str>,
        right: &JqTerm<'s>,
        required: &BoundedProjection,
    ) -> BoundedProjection {
        match operator {
            BinaryOp::Pipe(None) => {
                let intermediate = self.analyze_term(right, required);
                self.analyze_term(left, &intermediate)
            }
            BinaryOp::Pipe(Some(pattern)) => {
                let (rest, bound) = self.analyze_binding(pattern, |analyzer| analyzer.analyze_term(right, required));
                self.analyze_term(left, &bound).union(&rest)
            }
            BinaryOp::Comma | BinaryOp::Alt => {
                self.analyze_term(left, required).union(&self.analyze_term(right, required))
            }
            BinaryOp::Or | BinaryOp::And => self.analyze_as_scalar(left).union(&self.analyze_as_scalar(right)),
            BinaryOp::Math(_) | BinaryOp::Cmp(_) => self.analyze_in_full([left, right]),
            _ => self.analyze_in_full([left, right]).union(&BoundedProjection::full()),
        }
    }

    /// Analyzes `body` with `pattern` bound. Returns its result and the projection of the destructured value.
    fn analyze_binding(
        &mut self,
        pattern: &Pattern<&'s str>,
        body: impl FnOnce(&mut Self) -> BoundedProjection,
    ) -> (BoundedProjection, BoundedProjection) {
        let mut names = Vec::new();
        self.collect_names(pattern, &mut names);
        let outer_length = self.variables.len();
        self.variables.extend(names.into_iter().map(|name| (name, None)));
        let projection = body(self);
        let bound = self.variables.drain(outer_length..).next().and_then(|(_, projection)| projection);
        (
            projection,
            if matches!(pattern, Pattern::Var(_)) {
                bound.unwrap_or_else(BoundedProjection::empty)
            } else {
                BoundedProjection::full()
            },
        )
    }

    fn collect_names(&mut self, pattern: &Pattern<&'s str>, names: &mut Vec<&'s str>) {
        match pattern {
            Pattern::Var(name) => names.push(name),
            Pattern::Arr(items) => items.iter().for_each(|item| self.collect_names(item, names)),
            Pattern::Obj(members) => members.iter().for_each(|(key, value)| {
                self.analyze_in_full([key]);
                self.collect_names(value, names);
            }),
        }
    }

    fn analyze_definition(&mut self, name: &'s str, parameters: &[&'s str], body: &JqTerm<'s>) {
        let outer_length = (self.definitions.len(), self.variables.len());
        self.definitions.push((name, parameters.len(), BoundedProjection::full()));
        for parameter in parameters {
            if parameter.starts_with('$') {
                self.variables.push((parameter, None));
            } else {
                self.definitions.push((parameter, 0, BoundedProjection::full()));
            }
        }
        let projection = self.analyze_in_full([body]);
        self.definitions.truncate(outer_length.0);
        self.variables.truncate(outer_length.1);
        self.definitions.push((name, parameters.len(), projection));
    }

    fn analyze_call(
        &mut self,
        name: &str,
        arguments: &[JqTerm<'s>],
        required: &BoundedProjection,
    ) -> BoundedProjection {
        if let Some((_, _, projection)) =
            self.definitions.iter().rfind(|definition| (definition.0, definition.1) == (name, arguments.len()))
        {
            return projection.clone().union(&self.analyze_in_full(arguments));
        }
        match (name, arguments) {
            ("empty" | "null" | "true" | "false" | "not" | "type" | "now", []) => BoundedProjection::empty(),
            ("values" | "nulls" | "booleans" | "numbers" | "strings" | "arrays" | "objects", []) => required.clone(),
            ("length" | "keys" | "keys_unsorted" | "any" | "all", []) => {
                BoundedProjection::children(BoundedProjection::empty())
            }
            ("first" | "last", []) => BoundedProjection::elements(required.clone()),
            ("first" | "last", [items]) => self.analyze_term(items, required),
            ("limit", [count, items]) => self.analyze_in_full([count]).union(&self.analyze_term(items, required)),
            ("has", [key]) => match as_string_literal(key) {
                Some(name) => BoundedProjection::key(&name, BoundedProjection::empty()),
                None => self.analyze_as_scalar(key).union(&BoundedProjection::children(BoundedProjection::empty())),
            },
            ("select", [condition]) => self.analyze_as_scalar(condition).union(required),
            ("map", [mapper]) => BoundedProjection::children(self.analyze_term(mapper, &required.get_elements())),
            ("any" | "all", [condition]) => BoundedProjection::children(self.analyze_as_scalar(condition)),
            ("any" | "all", [items, condition]) => {
                let item = self.analyze_as_scalar(condition);
                self.analyze_term(items, &item)
            }
            ("add" | "error", [_]) | ("range", [_] | [_, _]) => self.analyze_in_full(arguments),
            _ => self.analyze_in_full(arguments).union(&BoundedProjection::full()),
        }
    }
}
