//! `anonymize`: removes, masks or hashes the parts of a value that JSONPaths match.
//!
//! Every path is matched against the original value, so one rule cannot hide a field from another.

use bumpalo::collections::{String as ArenaString, Vec as ArenaVec};
use hmac::{Hmac, KeyInit, Mac};
use jslt::json::{self, Bump, JsonValue};
use sha2::Sha256;

use crate::app_config::{AnonymizeAction, Diagnostic};
use crate::expr::jsonpath::JsonPath;
use crate::expr::{EvalContext, ExpressionErrorKind, ExpressionResult, Script, limiter};

#[derive(Debug)]
pub struct CompiledRule {
    path: JsonPath,
    script: Script,
    action: AnonymizeAction,
    is_optional: bool,
}

pub struct Anonymizer {
    rules: Vec<CompiledRule>,
    hasher: Hmac<Sha256>,
}

/// A node that a rule matched. Matches sort by path, so a container precedes its descendants.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RuleMatch<'a> {
    /// The child index in each container from the root to the node.
    path: &'a [usize],
    action: AnonymizeAction,
}

impl CompiledRule {
    pub fn compile(script: Script, action: AnonymizeAction, is_optional: bool) -> Result<Self, Box<Diagnostic>> {
        let path = JsonPath::compile(&script.text).map_err(|error| script.locate_compile_error(error))?;
        if path.is_root() && action == AnonymizeAction::Remove {
            let help = "use a selector to drop events";
            return Err(script.build_compile_error(
                0..1,
                "the whole event cannot be removed".into(),
                Some(help.into()),
            ));
        }
        Ok(Self { path, script, action, is_optional })
    }
}

impl Anonymizer {
    /// Returns `None` if `rules` is empty.
    pub fn new(rules: Vec<CompiledRule>, hash_key: &[u8]) -> Option<Self> {
        let hasher = Hmac::new_from_slice(hash_key).expect("HMAC takes a key of any length");
        (!rules.is_empty()).then_some(Self { rules, hasher })
    }

    pub fn has_action(&self, action: AnonymizeAction) -> bool {
        self.rules.iter().any(|rule| rule.action == action)
    }

    pub fn apply<'a>(&'a self, value: JsonValue<'a>, context: &EvalContext<'a>) -> ExpressionResult<JsonValue<'a>> {
        self.apply_except(None, value, context)
    }

    /// Like [`Self::apply`] without the mask rules, to detect whether they change a key. Never output the result.
    pub fn apply_without_masks<'a>(
        &'a self,
        value: JsonValue<'a>,
        context: &EvalContext<'a>,
    ) -> ExpressionResult<JsonValue<'a>> {
        self.apply_except(Some(AnonymizeAction::Mask), value, context)
    }

    fn apply_except<'a>(
        &'a self,
        excluded: Option<AnonymizeAction>,
        value: JsonValue<'a>,
        context: &EvalContext<'a>,
    ) -> ExpressionResult<JsonValue<'a>> {
        let (arena, mut current_rule) = (context.arena, &self.rules[0]);
        let anonymized = limiter::run_with_limits(context.limits, || {
            let mut matches = ArenaVec::<RuleMatch>::new_in(arena);
            for rule in self.rules.iter().filter(|rule| Some(rule.action) != excluded) {
                current_rule = rule;
                let previous_count = matches.len();
                rule.path.visit_index_paths(value, |path| {
                    limiter::charge_memory(4 * size_of::<RuleMatch>() + size_of_val(path));
                    matches.push(RuleMatch { path: arena.alloc_slice_copy(path), action: rule.action });
                });
                if matches.len() == previous_count && !rule.is_optional {
                    return Ok(None);
                }
            }
            matches.sort_unstable();
            Ok(Some(self.apply_matches(value, &matches, 0, arena).unwrap_or_default()))
        });
        current_rule.script.locate_runtime_error(anonymized)?.ok_or_else(|| {
            let path = &current_rule.script.text;
            let message = format!(
                "`{path}` matches nothing, so a renamed field could leak; if it may be absent, add \"optional\": true"
            );
            current_rule.script.build_runtime_error(ExpressionErrorKind::NothingToAnonymize, 0, message, None)
        })
    }

    /// Applies the sorted `matches` within `value`, which is at `depth`. Returns `None` if `value` is removed.
    fn apply_matches<'a>(
        &self,
        value: JsonValue<'a>,
        matches: &[RuleMatch],
        depth: usize,
        arena: &'a Bump,
    ) -> Option<JsonValue<'a>> {
        let (own_matches, descendant_matches) =
            matches.split_at(matches.partition_point(|rule_match| rule_match.path.len() == depth));
        let apply_to_descendants = || {
            if descendant_matches.is_empty() {
                value
            } else {
                self.apply_to_children(value, descendant_matches, depth, arena)
            }
        };
        match own_matches.first().map(|rule_match| rule_match.action) {
            None => Some(apply_to_descendants()),
            Some(AnonymizeAction::Remove) => None,
            Some(AnonymizeAction::Mask) => Some(mask_value(apply_to_descendants(), arena)),
            Some(AnonymizeAction::Hash) => Some(self.hash_value(apply_to_descendants(), arena)),
        }
    }

    fn apply_to_children<'a>(
        &self,
        value: JsonValue<'a>,
        matches: &[RuleMatch],
        depth: usize,
        arena: &'a Bump,
    ) -> JsonValue<'a> {
        let mut groups = matches.chunk_by(|left, right| left.path[depth] == right.path[depth]).peekable();
        map_children(value, arena, |index, child| match groups.next_if(|group| group[0].path[depth] == index) {
            Some(group) => self.apply_matches(child, group, depth + 1, arena),
            None => Some(child),
        })
    }

    /// Hashes the UTF-8 bytes of a string, or the compact JSON of any other value.
    fn hash_value<'a>(&self, value: JsonValue<'a>, arena: &'a Bump) -> JsonValue<'a> {
        let mut serialized = Vec::new();
        let bytes = match value {
            JsonValue::Null => return value,
            JsonValue::String(text) => text.as_bytes(),
            _ => {
                json::write(value, &mut serialized);
                &serialized
            }
        };
        limiter::charge_steps(8 + bytes.len() / 16);
        limiter::charge_memory(64);
        let digest = self.hasher.clone().chain_update(bytes).finalize().into_bytes();
        JsonValue::String(arena.alloc_str(&hex::encode(digest)))
    }
}

fn mask_value<'a>(value: JsonValue<'a>, arena: &'a Bump) -> JsonValue<'a> {
    let mask_text = |text: &str| {
        limiter::charge_memory(text.len());
        let mut masked = ArenaString::with_capacity_in(text.len(), arena);
        masked.extend(text.chars().map(|c| if c.is_ascii_punctuation() || c.is_whitespace() { c } else { '*' }));
        JsonValue::String(masked.into_bump_str())
    };
    match value {
        JsonValue::Null => value,
        // One character for both, because the length would reveal the boolean.
        JsonValue::Bool(_) => JsonValue::String("*"),
        JsonValue::String(text) => mask_text(text),
        JsonValue::Array(_) | JsonValue::Object(_) => {
            map_children(value, arena, |_, child| Some(mask_value(child, arena)))
        }
        _ => mask_text(&value.to_string()),
    }
}

/// Replaces each child of `value` with the result of `map_child`, and omits it if that is `None`.
fn map_children<'a>(
    value: JsonValue<'a>,
    arena: &'a Bump,
    mut map_child: impl FnMut(usize, JsonValue<'a>) -> Option<JsonValue<'a>>,
) -> JsonValue<'a> {
    fn collect_in_arena<T>(capacity: usize, children: impl Iterator<Item = T>, arena: &Bump) -> &[T] {
        limiter::charge_memory(capacity * size_of::<T>());
        let mut collected = ArenaVec::with_capacity_in(capacity, arena);
        collected.extend(children);
        collected.into_bump_slice()
    }
    match value {
        JsonValue::Array(items) => JsonValue::Array(collect_in_arena(
            items.len(),
            items.iter().enumerate().filter_map(|(index, item)| map_child(index, *item)),
            arena,
        )),
        JsonValue::Object(members) => {
            let mapped =
                members.iter().enumerate().filter_map(|(index, (key, value))| Some((*key, map_child(index, *value)?)));
            JsonValue::Object(collect_in_arena(members.len(), mapped, arena))
        }
        _ => value,
    }
}

/// Omits the hash key.
impl std::fmt::Debug for Anonymizer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(&self.rules).finish()
    }
}
