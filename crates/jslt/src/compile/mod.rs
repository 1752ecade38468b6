//! Compiles a script and its imports to [`CompiledCode`]: loads modules, and assigns function and variable slots.

mod calls;
mod lower;
mod objects;

use std::collections::HashMap;
use std::sync::Arc;

use bumpalo::Bump;

use self::lower::BodyLowerer;
use crate::builtins::{self, JsltBuiltin};
use crate::eval::JsltEvaluator;
use crate::ir::{CompiledCode, IrBody, IrModule};
use crate::json::JsonValue;
use crate::syntax::{self, CompileResult, ModuleAst, SpannedText};
use crate::{CompileOptions, EvalLimits, ScriptSource};

const MAX_IMPORT_DEPTH: usize = 32;

/// Limits for constant folding across a program. Expressions that exceed them are evaluated at run time.
const CONSTANT_FOLDING_LIMITS: EvalLimits =
    EvalLimits { steps: 2_000_000, call_depth: 0, stack_bytes: 0, memory_bytes: 16 << 20 };

pub(crate) struct JsltCompiler<'o> {
    options: &'o CompileOptions<'o>,
    constants: &'static Bump,
    constant_evaluator: JsltEvaluator<'static>,
    code: CompiledCode,
    /// In load order, indexed by `SourceSpan::source`.
    sources: &'o mut Vec<Arc<ScriptSource>>,
    /// The exported functions of each module in `code`.
    exports: Vec<Exports>,
    /// Module indexes by name. `None` while the module's imports are loading, which detects cycles.
    module_index_by_name: HashMap<String, Option<usize>>,
    /// Whether each external variable is referenced.
    is_referenced: &'o mut [bool],
}

/// A module's functions by name.
type Exports = HashMap<String, FunctionRef>;

#[derive(Clone, Copy)]
struct FunctionRef {
    /// Index into `CompiledCode::functions`.
    index: usize,
    arity: usize,
}

#[derive(Clone, Copy)]
enum Import {
    Script(usize),
    Native(&'static [JsltBuiltin]),
}

/// Where a variable's value is stored.
#[derive(Clone, Copy)]
enum Binding {
    Constant(JsonValue<'static>),
    Local(usize),
    Global(usize),
}

/// The names that are visible throughout one file.
#[derive(Default)]
struct FileScope {
    imports: HashMap<String, Import>,
    functions: Exports,
    globals: HashMap<String, Binding>,
    /// The modules whose functions are called, and whose globals must therefore be initialized.
    dependencies: Vec<usize>,
}

/// Compiles `main`, appends it and its imports to `sources`, and sets `is_referenced` for each variable used.
pub(crate) fn compile(
    main: ScriptSource,
    options: &CompileOptions<'_>,
    constants: &'static Bump,
    sources: &mut Vec<Arc<ScriptSource>>,
    is_referenced: &mut [bool],
) -> CompileResult<CompiledCode> {
    static EMPTY_CODE: CompiledCode = CompiledCode { functions: Vec::new(), modules: Vec::new(), global_count: 0 };
    let mut compiler = JsltCompiler {
        options,
        constants,
        constant_evaluator: JsltEvaluator::new(&EMPTY_CODE, constants, &CONSTANT_FOLDING_LIMITS),
        code: CompiledCode::default(),
        sources,
        exports: Vec::new(),
        module_index_by_name: HashMap::new(),
        is_referenced,
    };
    compiler.compile_module(main, 0)?;
    Ok(compiler.code)
}

impl JsltCompiler<'_> {
    fn compile_module(&mut self, source: ScriptSource, depth: usize) -> CompileResult<usize> {
        let source = Arc::new(source);
        self.sources.push(source.clone());
        let file = syntax::parse(&source.text, self.sources.len() as u32 - 1)?;
        if depth == 0 && file.body.is_none() {
            let error = file.end.error("the script has no expression");
            return Err(if file.lets.is_empty() {
                error
            } else {
                error.with_help("a `[` or `.` continues the `let` before it; put that `let`'s value in parentheses")
            });
        }
        self.module_index_by_name.insert(source.name.clone(), None);
        let mut scope = FileScope::default();
        for (path, alias) in &file.imports {
            scope.imports.insert(alias.text.clone(), self.resolve_import(&source.name, path, depth)?);
        }
        let module = self.compile_definitions(&file, &mut scope)?;
        self.code.modules.push(module);
        self.exports.push(scope.functions);
        self.module_index_by_name.insert(source.name.clone(), Some(self.exports.len() - 1));
        Ok(self.exports.len() - 1)
    }

    fn resolve_import(&mut self, importer: &str, path: &SpannedText, depth: usize) -> CompileResult<Import> {
        if let Some(functions) = builtins::find_module(&path.text) {
            return Ok(Import::Native(functions));
        }
        let import_error = |reason: &str| path.span.error(format!("cannot import \"{}\": {reason}", path.text));
        let resolver = self.options.resolver.ok_or_else(|| import_error("only built-in modules are available here"))?;
        let source = resolver(importer, &path.text).map_err(|reason| import_error(&reason))?;
        match self.module_index_by_name.get(&source.name) {
            Some(Some(module)) => Ok(Import::Script(*module)),
            Some(None) => Err(import_error("the imports form a cycle")),
            None if depth == MAX_IMPORT_DEPTH => {
                Err(import_error(&format!("imports nest deeper than the limit of {MAX_IMPORT_DEPTH}")))
            }
            None => self.compile_module(source, depth + 1).map(Import::Script),
        }
    }

    fn compile_definitions(&mut self, file: &ModuleAst, scope: &mut FileScope) -> CompileResult<IrModule> {
        let first_function = self.code.functions.len();
        for def in &file.defs {
            scope.functions.insert(
                def.name.text.clone(),
                FunctionRef { index: self.code.functions.len(), arity: def.parameters.len() },
            );
            self.code.functions.push(IrBody::default());
        }
        let mut own_globals = Vec::new();
        for syntax::LetBinding { name, value } in &file.lets {
            let body = BodyLowerer::new(self, scope).lower_body(value)?;
            let binding = body.value.as_constant().map(Binding::Constant).unwrap_or_else(|| {
                own_globals.push((self.code.global_count, Arc::new(body)));
                self.code.global_count += 1;
                Binding::Global(self.code.global_count - 1)
            });
            if scope.globals.insert(name.text.clone(), binding).is_some() {
                return Err(lower::build_redefinition_error(name));
            }
        }
        for (index, def) in file.defs.iter().enumerate() {
            self.code.functions[first_function + index] = BodyLowerer::new(self, scope).lower_function(def)?;
        }
        let body = file.body.as_ref().map(|body| BodyLowerer::new(self, scope).lower_body(body)).transpose()?;

        // Slots are assigned in dependency order, so sorting by slot gives a valid initialization order.
        let imported_globals = scope.dependencies.iter().flat_map(|module| &self.code.modules[*module].globals);
        let mut globals: Vec<_> = imported_globals.cloned().chain(own_globals).collect();
        globals.sort_by_key(|(slot, _)| *slot);
        globals.dedup_by_key(|(slot, _)| *slot);
        Ok(IrModule { globals, body })
    }
}

/// Returns the name in `candidates` that `misspelled` is most likely a typo of.
fn suggest_name<'n>(misspelled: &str, candidates: impl Iterator<Item = &'n str>) -> Option<&'n str> {
    const MAX_NAME_BYTES: usize = 64;
    let misspelled = Some(misspelled).filter(|misspelled| misspelled.len() <= MAX_NAME_BYTES)?.to_lowercase();
    let candidates = candidates.filter(|name| name.len() <= MAX_NAME_BYTES).take(1000);
    let (distance, name) =
        candidates.map(|name| (strsim::osa_distance(&misspelled, &name.to_lowercase()), name)).min()?;
    (distance <= misspelled.len().div_ceil(3) && distance < name.len()).then_some(name)
}
