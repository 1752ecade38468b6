//! Seeded random documents and scripts. They share a small key set, so that lookups often succeed.

use fastrand::Rng;

const KEYS: [&str; 5] = ["a", "b", "c", "key", "value"];
const SCALARS: [&str; 14] =
    ["null", "true", "false", "0", "1", "-1", "2", "2.5", "0.0", r#""""#, r#""a""#, r#""b""#, r#""7""#, r#""é\n""#];

/// Expression templates. `@` is a placeholder for an expression, and `#` for a key.
const TEMPLATES: &[&str] = &[
    ".#",
    ".#.#",
    ".#[@]",
    ".#[0].#",
    ".#[1 : ]",
    "$x.#",
    "$y[-1]",
    "$event.#",
    "[@, @]",
    "(@ | @)",
    "(.# | @)",
    r##"{"#" : @}"##,
    r#"{"a" : @, "b" : @}"#,
    "{string(@) : @}",
    r##"(. | {"#" : @, * : @})"##,
    "(@ | {* - # : @})",
    r##"(. | {"#" : {* - # : @}})"##,
    r##"{let x = (@) "#" : @}"##,
    "[for (@) @]",
    "[for (.#) @]",
    "[for (.) @]",
    "[for (.#) let y = (@) (@) if (@)]",
    "{for (@) string(@) : @}",
    "(if (@) @ else @)",
    "(if (@) @)",
    "(@ + @)",
    "(@ - @)",
    "(@ * @)",
    "(@ / @)",
    "(@ == @)",
    "(@ != null)",
    "(@ < @)",
    "(@ and @)",
    "(@ or @)",
    "size(@)",
    "not(@)",
    "boolean(@)",
    "is-array(@)",
    "is-object(@)",
    "is-number(@)",
    "fallback(@, @)",
    r##"get-key(@, "#")"##,
    "get-key(@, @, @)",
    "contains(@, @)",
    "array(@)",
    "flatten([@])",
    "to-json(@)",
    "any([@])",
    "sum(@)",
    "min(@, @)",
    "number(@, @)",
    "index-of([@], @)",
    "join([@, @], @)",
    r#"split(@, "a")"#,
    "f(@, @)",
    "g(@)",
    "m(@)",
    "m:h(@)",
];

fn pick<'s>(rng: &mut Rng, choices: &[&'s str]) -> &'s str {
    choices[rng.usize(..choices.len())]
}

pub fn generate_document(rng: &mut Rng, depth: usize) -> String {
    let (kind, count) = (rng.usize(..depth + 2), rng.usize(..depth + 3));
    let mut children = |key: bool| {
        let child = |_| {
            let key = if key { format!("\"{}\":", pick(rng, &KEYS)) } else { String::new() };
            key + &generate_document(rng, depth - 1)
        };
        (0..count).map(child).collect::<Vec<_>>().join(",")
    };
    match kind {
        _ if depth == 0 || kind == 0 => pick(rng, &SCALARS).to_owned(),
        1 => format!("[{}]", children(false)),
        _ => format!("{{{}}}", children(true)),
    }
}

/// Generates an expression that calls only the first `callable` of `m:h`, `m`, `g` and `f`.
fn generate_expression(rng: &mut Rng, depth: usize, callable: usize) -> String {
    let template = match (depth, rng.usize(..4)) {
        (0, 0) => return pick(rng, &SCALARS).to_owned(),
        (0, _) => pick(rng, &[".", ".#", ".#", ".#.#", "$x", "$y", "$x.#"]),
        _ => pick(rng, &TEMPLATES[..TEMPLATES.len() - 4]),
    };
    let call = depth > 0 && callable > 0 && rng.usize(..8) == 0;
    let template = if call { pick(rng, &TEMPLATES[TEMPLATES.len() - callable..]) } else { template };
    let fill = |character| match character {
        '@' => {
            let depth = rng.usize(..depth);
            generate_expression(rng, depth, callable)
        }
        '#' => pick(rng, &KEYS).to_owned(),
        _ => character.to_string(),
    };
    template.chars().map(fill).collect()
}

/// Generates a script and the module `m` that it imports. `g` recurses into its argument.
pub fn generate_script(rng: &mut Rng) -> (String, String) {
    let mut generate = |depth, callable| generate_expression(rng, depth, callable);
    let module =
        format!("let x = (.a) let y = (.b) def h(x) ({}) ({})", generate(2, 0), generate(2, 0).replace("$event", "$x"));
    let script = format!(
        "import \"m\" as m let x = (.c) let y = ({}) def f(x, y) ({}) \
         def g(x) (if (is-object($x)) [{}, .b | g($x.a), g($x.b)[0]] else {}) ({})",
        generate(1, 0).replace("$y", "$x"),
        generate(2, 3),
        generate(1, 0),
        generate(1, 0),
        generate(4, 4),
    );
    (script, module)
}

/// Returns `text` with a few bytes removed or replaced by `pieces`.
pub fn mutate(rng: &mut Rng, text: &str, pieces: &[&[u8]]) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    for _ in 0..rng.usize(1..4) {
        let start = rng.usize(..=bytes.len());
        let end = (start + rng.usize(..3)).min(bytes.len());
        match rng.usize(..8) {
            0 => bytes.truncate(start),
            1 => drop(bytes.drain(start..end)),
            _ => drop(bytes.splice(start..end, pieces[rng.usize(..pieces.len())].iter().copied())),
        }
    }
    bytes
}
