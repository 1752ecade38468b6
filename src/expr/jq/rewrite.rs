//! Rewrites a script's syntax tree for jaq: adds source offsets for errors, fuses subterms, and desugars the
//! constructs that jaq interprets differently from jq.

use std::mem::take;

use jaq_core::load::Arena;
use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Def, Pattern, Term};

use super::builtins::regex;
use super::fusion::{CALL_FUSED, Cardinality, FusedNode, FusionCompiler};
use super::interpreter::WITH_OFFSET;
use super::syntax::{self, JqTerm, as_string_literal, get_term_offset};
use crate::expr::compile_error::ScriptCompileError;
use crate::expr::{limiter, regex_cache};
use crate::model::Limits;

pub struct TermRewriter<'s> {
    source: &'s str,
    arena: &'s Arena,
    /// Also tracks the definitions in scope.
    fusion: FusionCompiler<'s>,
    /// True within a fused term, whose syntax tree jaq runs only as a path expression.
    is_inside_fused_term: bool,
    offset: usize,
    pub fused_nodes: Vec<FusedNode>,
    /// The names that the script defines or binds, with their arities.
    pub names: Vec<(&'s str, usize)>,
    pub regex_error: Option<ScriptCompileError>,
}

impl<'s> TermRewriter<'s> {
    pub fn new(source: &'s str, arena: &'s Arena, is_fusion_enabled: bool) -> Self {
        Self {
            source,
            arena,
            fusion: FusionCompiler::new(source, is_fusion_enabled),
            is_inside_fused_term: false,
            offset: 0,
            fused_nodes: Vec::new(),
            names: Vec::new(),
            regex_error: None,
        }
    }

    fn build_number(&self, number: usize) -> JqTerm<'s> {
        Term::Num(self.arena.alloc(number.to_string()))
    }

    /// Rewrites `term` in place. `is_tail` marks tail position, where calls stay unwrapped for jaq to optimize.
    pub fn rewrite(&mut self, term: &mut JqTerm<'s>, is_tail: bool) {
        self.offset = get_term_offset(term, self.source).unwrap_or(self.offset);
        let offset = self.offset;
        let is_trivial = matches!(term, Term::Id | Term::Num(_) | Term::Var(_)) || as_string_literal(term).is_some();
        let fused = if self.is_inside_fused_term || is_trivial { None } else { self.fusion.compile(term, Vec::new()) };
        // jaq computes results lazily. A fused node cannot be suspended, so it must not have a second result.
        let fused = fused.filter(|fused| fused.cardinality <= Cardinality::AtMostOne);

        let was_inside_fused_term = self.is_inside_fused_term;
        self.is_inside_fused_term |= fused.is_some();
        let can_fail = self.rewrite_children(term, is_tail);
        self.is_inside_fused_term = was_inside_fused_term;

        if can_fail {
            *term = Term::Call(WITH_OFFSET, vec![self.build_number(offset), take(term)]);
        }
        if let Some(fused) = fused {
            let variables = fused.free_variables.into_iter().map(Term::Var);
            // Without free variables, a number is passed, so that no array is allocated per call.
            let variables = variables
                .reduce(|left, right| build_binary_op(left, BinaryOp::Comma, right))
                .map_or_else(|| self.build_number(0), |items| Term::Arr(Some(items.into())));
            *term = Term::Call(CALL_FUSED, vec![self.build_number(self.fused_nodes.len()), variables, take(term)]);
            self.fused_nodes.push(fused.node);
        }
    }

    /// Rewrites the children of `term`. Returns whether `term` itself can fail and needs a source offset.
    fn rewrite_children(&mut self, term: &mut JqTerm<'s>, is_tail: bool) -> bool {
        match term {
            Term::Def(defs, rest) => {
                let outer_length = self.fusion.definitions.len();
                defs.iter_mut().for_each(|def| self.rewrite_definition(def));
                self.rewrite(rest, is_tail);
                self.fusion.definitions.truncate(outer_length);
                return false;
            }
            Term::IfThenElse(branches, otherwise) => {
                for (condition, then) in branches {
                    self.rewrite(condition, false);
                    self.rewrite(then, is_tail);
                }
                otherwise.iter_mut().for_each(|otherwise| self.rewrite(otherwise, is_tail));
                return false;
            }
            Term::BinOp(..) => return self.rewrite_binary_op(term, is_tail),
            Term::Var(name @ "$__loc__") => {
                *term = self.build_location(name);
                return false;
            }
            Term::Obj(members) => {
                for (key, value) in members {
                    if let (Term::Var(name @ "$__loc__"), None) = (&*key, &value) {
                        (*key, *value) = (build_string(&name[1..]), Some(self.build_location(name)));
                    }
                }
            }
            Term::Fold(_, _, pattern, _) => self.rewrite_pattern(pattern),
            Term::Call(name, arguments) if !self.fusion.is_defined(name, arguments.len()) => {
                self.check_regex(name, arguments);
                if matches!(&arguments[..], [text] if *name == "error" && as_string_literal(text).is_some()) {
                    *name = "_error_literal";
                }
            }
            _ => {}
        }
        syntax::visit_children(term, &mut |part| self.rewrite(part, false));
        match term {
            Term::TryCatch(_, Some(handler)) => {
                **handler =
                    build_binary_op(Term::Call("_unwrap_error", Vec::new()), BinaryOp::Pipe(None), take(handler));
                false
            }
            Term::Call(name, arguments) => !(is_tail && self.fusion.is_defined(name, arguments.len())),
            Term::Path(..) | Term::Obj(_) | Term::Neg(_) | Term::Str(Some(_), _) | Term::Fold(..) => true,
            _ => false,
        }
    }

    fn rewrite_definition(&mut self, def: &mut Def<&'s str>) {
        self.names.push((def.name, def.args.len()));
        self.names.extend(def.args.iter().map(|parameter| (*parameter, 0)));
        self.fusion.add_definition(def);
        let outer_length = self.fusion.definitions.len();
        let filters = def.args.iter().filter(|parameter| !parameter.starts_with('$'));
        filters.for_each(|filter| self.fusion.declare_filter(filter, 0));
        // Tail calls that pass filters would build an unbounded chain of closures, whose drop would
        // overflow the stack. As ordinary calls, they reach the depth limit first.
        let takes_filters = self.fusion.definitions.len() > outer_length;
        self.rewrite(&mut def.body, !takes_filters);
        self.fusion.definitions.truncate(outer_length);
    }

    fn rewrite_binary_op(&mut self, term: &mut JqTerm<'s>, is_tail: bool) -> bool {
        let Term::BinOp(left, operator, right) = term else {
            return false;
        };
        let (is_arithmetic, is_assignment) = (
            matches!(operator, BinaryOp::Math(_) | BinaryOp::Cmp(_)),
            matches!(operator, BinaryOp::Assign | BinaryOp::Update | BinaryOp::UpdateMath(_) | BinaryOp::UpdateAlt),
        );
        let is_reordered = is_arithmetic && !has_single_result(right, 8) && !has_single_result(left, 8);
        if is_assignment && needs_paths(left) {
            **left = Term::Call("_resolve_paths", vec![take(left)]);
        }
        self.rewrite(left, is_tail && matches!(operator, BinaryOp::Comma));
        self.rewrite(right, is_tail && matches!(operator, BinaryOp::Comma | BinaryOp::Alt | BinaryOp::Pipe(_)));
        if let BinaryOp::Pipe(Some(pattern)) = operator {
            self.rewrite_pattern(pattern);
        }
        if is_reordered {
            // jq iterates over the right operand in the outer loop, and jaq over the left.
            let outer = std::mem::replace(&mut **right, Term::Var("$!right"));
            *term = build_binary_op(outer, BinaryOp::Pipe(Some(Pattern::Var("$!right"))), take(term));
        }
        is_arithmetic || is_assignment
    }

    fn rewrite_pattern(&mut self, pattern: &mut Pattern<&'s str>) {
        match pattern {
            Pattern::Var(name) => self.names.push((name, 0)),
            Pattern::Arr(items) => items.iter_mut().for_each(|item| self.rewrite_pattern(item)),
            Pattern::Obj(members) => members.iter_mut().for_each(|(key, value)| {
                self.rewrite(key, false);
                self.rewrite_pattern(value);
            }),
        }
    }

    fn build_location(&self, name: &str) -> JqTerm<'s> {
        let line = 1 + self.source[..syntax::get_span(self.source, name).start].matches('\n').count();
        Term::Obj(vec![
            (build_string("file"), Some(build_string("<top-level>"))),
            (build_string("line"), Some(self.build_number(line))),
        ])
    }

    /// Validates a literal regex, so that it fails at compile time instead of on every event.
    fn check_regex(&mut self, name: &str, arguments: &[JqTerm<'s>]) {
        let Some((_, flags_index)) =
            regex::REGEX_BUILTINS.iter().find(|builtin| builtin.0 == name && (name != "split" || arguments.len() > 1))
        else {
            return;
        };
        let flags = arguments.get(*flags_index).map_or(Some(String::new()), as_string_literal);
        let (Some(pattern), Some(flags), None) =
            (arguments.first().and_then(as_string_literal), flags, &self.regex_error)
        else {
            return;
        };
        let checked = limiter::run_with_limits(&Limits::default(), || {
            let options =
                regex::RegexOptions::parse(&flags).ok_or_else(|| "the flags are g, i, x, n, s and p".to_owned());
            Ok(options.and_then(|options| regex_cache::get_or_compile(&pattern, options.flags, "")).err())
        });
        let reason = checked.unwrap_or_else(|error| Some(error.message));
        self.regex_error = reason.map(|reason| {
            ScriptCompileError::new(
                syntax::get_span(self.source, name),
                format!("the regex of `{name}` is not valid: {reason}"),
            )
        });
    }
}

fn build_string(text: &str) -> JqTerm<'_> {
    Term::Str(None, vec![StrPart::Str(text)])
}

fn build_binary_op<'s>(left: JqTerm<'s>, operator: BinaryOp<&'s str>, right: JqTerm<'s>) -> JqTerm<'s> {
    Term::BinOp(left.into(), operator, right.into())
}

/// Whether `term` provably has at most one result, inspecting it up to `depth` levels.
fn has_single_result(term: &JqTerm, depth: usize) -> bool {
    use jaq_core::path::Part;
    let is_single = |inner| depth > 0 && has_single_result(inner, depth - 1);
    match term {
        Term::Id | Term::Num(_) | Term::Var(_) | Term::Arr(_) => true,
        Term::Path(base, path) => {
            is_single(base) && path.0.iter().all(|(part, _)| matches!(part, Part::Index(key) if is_single(key)))
        }
        Term::BinOp(left, BinaryOp::Math(_), right) => is_single(left) && is_single(right),
        _ => as_string_literal(term).is_some(),
    }
}

/// Whether `term` uses `first`, `limit`, `try` or similar, which jaq can resolve to paths but not update.
fn needs_paths(term: &mut JqTerm) -> bool {
    let mut is_needed = match term {
        Term::Call(name, arguments) => {
            ["first", "last", "limit", "skip", "nth"].contains(name) && !arguments.is_empty()
        }
        _ => matches!(term, Term::TryCatch(..) | Term::Label(..)),
    };
    syntax::visit_children(term, &mut |part| is_needed = is_needed || needs_paths(part));
    is_needed
}
