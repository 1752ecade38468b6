//! The syntax tree, lexer and parser.
//!
//! Chains of operators, suffixes and `else if` are flat lists, so only brackets add depth to the tree.

mod lexer;
mod parser;

pub(crate) use parser::parse;

/// A byte range in the source whose index is `source`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SourceSpan {
    pub source: u32,
    pub start: u32,
    pub end: u32,
}

impl SourceSpan {
    pub fn extend_to(self, last: SourceSpan) -> SourceSpan {
        SourceSpan { end: last.end, ..self }
    }

    pub fn error(self, message: impl Into<String>) -> Box<SpannedError> {
        Box::new(SpannedError { span: self, message: message.into(), help: None })
    }
}

/// A compile error whose span has not been resolved to a source location yet.
#[derive(Debug)]
pub(crate) struct SpannedError {
    pub span: SourceSpan,
    pub message: String,
    pub help: Option<String>,
}

impl SpannedError {
    pub fn with_help(mut self: Box<Self>, help: impl Into<String>) -> Box<Self> {
        self.help = Some(help.into());
        self
    }
}

pub(crate) type CompileResult<T> = Result<T, Box<SpannedError>>;

#[derive(Debug)]
pub(crate) struct SpannedText {
    pub text: String,
    pub span: SourceSpan,
}

#[derive(Debug, Default)]
pub(crate) struct ModuleAst {
    /// Pairs of import path and alias.
    pub imports: Vec<(SpannedText, SpannedText)>,
    pub lets: Vec<LetBinding>,
    pub defs: Vec<FunctionDef>,
    pub body: Option<Expr>,
    pub end: SourceSpan,
}

#[derive(Debug)]
pub(crate) struct LetBinding {
    pub name: SpannedText,
    pub value: Expr,
}

#[derive(Debug)]
pub(crate) struct FunctionDef {
    pub name: SpannedText,
    pub parameters: Vec<SpannedText>,
    pub body: BlockExpr,
}

#[derive(Debug)]
pub(crate) struct BlockExpr {
    pub lets: Vec<LetBinding>,
    pub value: Expr,
}

#[derive(Debug)]
pub(crate) struct Expr {
    pub kind: Box<ExprKind>,
    pub span: SourceSpan,
}

#[derive(Debug)]
pub(crate) enum ExprKind {
    Null,
    Bool(bool),
    Number(String),
    String(String),
    Dot,
    Variable(String),
    Call(SpannedText, Vec<Expr>),
    Chain(Expr, Vec<SuffixExpr>),
    Array(Vec<Expr>),
    Object(ObjectExpr),
    For(ForExpr),
    If(Vec<(Expr, BlockExpr)>, Option<BlockExpr>),
    /// Operators of one precedence, from left to right.
    Operators(Expr, Vec<(Operator, SourceSpan, Expr)>),
}

#[derive(Debug)]
pub(crate) enum SuffixExpr {
    Key(String),
    Index(Expr),
    Slice(Option<Expr>, Option<Expr>, SourceSpan),
}

#[derive(Debug, Default)]
pub(crate) struct ObjectExpr {
    pub lets: Vec<LetBinding>,
    pub pairs: Vec<(Expr, Expr)>,
    pub matcher: Option<MatcherExpr>,
}

/// The object matcher `* - excluded : value`.
#[derive(Debug)]
pub(crate) struct MatcherExpr {
    pub star_span: SourceSpan,
    pub excluded: Vec<String>,
    pub value: Expr,
}

#[derive(Debug)]
pub(crate) struct ForExpr {
    pub sequence: Expr,
    pub lets: Vec<LetBinding>,
    /// Present if the loop builds an object.
    pub key: Option<Expr>,
    pub value: Expr,
    pub filter: Option<Expr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operator {
    Pipe,
    Or,
    And,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Add,
    Subtract,
    Multiply,
    Divide,
}

impl Operator {
    pub const COMPARISON_PRECEDENCE: u8 = 3;

    /// Higher binds tighter.
    pub fn precedence(self) -> u8 {
        match self {
            Self::Pipe => 0,
            Self::Or => 1,
            Self::And => 2,
            Self::Add | Self::Subtract => 4,
            Self::Multiply | Self::Divide => 5,
            _ => Self::COMPARISON_PRECEDENCE,
        }
    }
}
