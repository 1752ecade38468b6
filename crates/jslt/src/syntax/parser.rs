//! A recursive-descent parser, with a limit on nesting so that no script overflows a stack.

use super::lexer::{JsltToken, tokenize, unquote};
use super::{
    BlockExpr, CompileResult, Expr, ExprKind, ForExpr, FunctionDef, LetBinding, MatcherExpr, ModuleAst, ObjectExpr,
    Operator, SourceSpan, SpannedError, SpannedText, SuffixExpr,
};

/// The maximum nesting depth of expressions.
const MAX_NESTING: usize = 64;
const MAX_SOURCE_BYTES: usize = 16 << 20;

const STAR: JsltToken = JsltToken::Operator(Operator::Multiply);

pub(crate) fn parse(text: &str, source: u32) -> CompileResult<ModuleAst> {
    if text.len() > MAX_SOURCE_BYTES {
        return Err(SourceSpan { source, start: 0, end: 0 }.error("the script is larger than the limit of 16 MiB"));
    }
    JsltParser { text, tokens: tokenize(text, source)?, position: 0, nesting: 0 }.parse_file()
}

struct JsltParser<'s> {
    text: &'s str,
    tokens: Vec<(JsltToken, SourceSpan)>,
    position: usize,
    nesting: usize,
}

impl<'s> JsltParser<'s> {
    fn peek(&self) -> JsltToken {
        self.tokens[self.position].0
    }

    fn span(&self) -> SourceSpan {
        self.tokens[self.position].1
    }

    fn lexeme(&self) -> &'s str {
        &self.text[self.span().start as usize..self.span().end as usize]
    }

    /// Consumes the current token, which must not be `JsltToken::End`.
    fn advance(&mut self) -> SpannedText {
        let token = SpannedText { text: self.lexeme().to_owned(), span: self.span() };
        self.position += 1;
        token
    }

    fn consume_if(&mut self, token: JsltToken) -> bool {
        let found = self.peek() == token;
        self.position += usize::from(found);
        found
    }

    fn expect_punctuation(&mut self, punctuation: char) -> CompileResult<()> {
        if self.consume_if(JsltToken::Punctuation(punctuation)) {
            Ok(())
        } else {
            Err(self.build_expected_error(&format!("`{punctuation}`")))
        }
    }

    fn build_expected_error(&self, description: &str) -> Box<SpannedError> {
        let lexeme = self.lexeme();
        let found = match self.peek() {
            JsltToken::End => "the end of the script".to_owned(),
            _ => format!("`{}`", lexeme.chars().take(40).collect::<String>()),
        };
        let error = self.span().error(format!("expected {description}, found {found}"));
        if lexeme
            .contains(|character: char| !character.is_ascii() && (character.is_whitespace() || character == '\u{feff}'))
        {
            error.with_help("the token contains an invisible character, such as a non-breaking space; retype it")
        } else if lexeme.starts_with('-') || self.peek() == JsltToken::Name && lexeme.contains('-') {
            error.with_help("`-` only subtracts, and needs a space on each side")
        } else {
            error
        }
    }

    fn finish_expr(&self, start: SourceSpan, kind: ExprKind) -> Expr {
        Expr { kind: Box::new(kind), span: start.extend_to(self.tokens[self.position - 1].1) }
    }

    fn parse_name(&mut self) -> CompileResult<SpannedText> {
        if self.peek() == JsltToken::Name { Ok(self.advance()) } else { Err(self.build_expected_error("a name")) }
    }

    fn parse_string(&mut self) -> CompileResult<SpannedText> {
        if self.peek() != JsltToken::String {
            return Err(self.build_expected_error("a string"));
        }
        let SpannedText { text, span } = self.advance();
        Ok(SpannedText { text: unquote(&text, span)?, span })
    }

    fn parse_key(&mut self) -> CompileResult<String> {
        match self.peek() {
            JsltToken::Name => Ok(self.advance().text),
            JsltToken::String => Ok(self.parse_string()?.text),
            _ => Err(self.build_expected_error("a key").with_help("a keyword or a number needs quotes to be a key")),
        }
    }

    /// Parses comma-separated items up to and including `close`.
    fn parse_list<T>(&mut self, close: char, parse_item: fn(&mut Self) -> CompileResult<T>) -> CompileResult<Vec<T>> {
        let mut items = Vec::new();
        if self.consume_if(JsltToken::Punctuation(close)) {
            return Ok(items);
        }
        loop {
            items.push(parse_item(self)?);
            let has_comma = self.consume_if(JsltToken::Punctuation(','));
            if (!has_comma || close == ']') && self.consume_if(JsltToken::Punctuation(close)) {
                return Ok(items);
            } else if !has_comma {
                return Err(self.build_expected_error(&format!("`,` or `{close}`")));
            }
        }
    }

    fn parse_file(mut self) -> CompileResult<ModuleAst> {
        let mut file = ModuleAst::default();
        while self.consume_if(JsltToken::Keyword("import")) {
            let path = self.parse_string()?;
            if !self.consume_if(JsltToken::Keyword("as")) {
                return Err(self.build_expected_error("`as`"));
            }
            file.imports.push((path, self.parse_name()?));
        }
        loop {
            file.lets.extend(self.parse_lets()?);
            if !self.consume_if(JsltToken::Keyword("def")) {
                break;
            }
            let name = self.parse_name()?;
            self.expect_punctuation('(')?;
            let parameters = self.parse_list(')', Self::parse_name)?;
            file.defs.push(FunctionDef { name, parameters, body: self.parse_block()? });
        }
        if self.peek() != JsltToken::End {
            file.body = Some(self.parse_expr()?);
        }
        file.end = self.span();
        if self.peek() == JsltToken::End {
            Ok(file)
        } else {
            Err(self.build_expected_error("an operator or the end of the script"))
        }
    }

    fn parse_lets(&mut self) -> CompileResult<Vec<LetBinding>> {
        let mut lets = Vec::new();
        while self.consume_if(JsltToken::Keyword("let")) {
            let name = self.parse_name()?;
            self.expect_punctuation('=')?;
            lets.push(LetBinding { name, value: self.parse_expr()? });
        }
        Ok(lets)
    }

    fn parse_block(&mut self) -> CompileResult<BlockExpr> {
        Ok(BlockExpr { lets: self.parse_lets()?, value: self.parse_expr()? })
    }

    fn parse_expr(&mut self) -> CompileResult<Expr> {
        self.parse_operators(0)
    }

    fn parse_parenthesized(&mut self) -> CompileResult<Expr> {
        self.expect_punctuation('(')?;
        let inner = self.parse_expr()?;
        self.expect_punctuation(')')?;
        Ok(inner)
    }

    fn peek_operator(&self) -> Option<Operator> {
        if let JsltToken::Operator(operator) = self.peek() { Some(operator) } else { None }
    }

    /// Parses an expression whose operators have at least `min_precedence`.
    fn parse_operators(&mut self, min_precedence: u8) -> CompileResult<Expr> {
        self.nesting += 1;
        if self.nesting > MAX_NESTING {
            return Err(self.span().error(format!("expressions nest deeper than the limit of {MAX_NESTING}")));
        }
        let mut left = self.parse_primary()?;
        while let Some(precedence) =
            self.peek_operator().map(Operator::precedence).filter(|precedence| *precedence >= min_precedence)
        {
            let mut rest = Vec::new();
            while let Some(operator) = self.peek_operator().filter(|operator| operator.precedence() == precedence) {
                if precedence == Operator::COMPARISON_PRECEDENCE && !rest.is_empty() {
                    return Err(self.span().error("comparisons do not chain").with_help("join them with `and`"));
                }
                rest.push((operator, self.advance().span, self.parse_operators(precedence + 1)?));
            }
            left = self.finish_expr(left.span, ExprKind::Operators(left, rest));
        }
        self.nesting -= 1;
        Ok(left)
    }

    fn parse_primary(&mut self) -> CompileResult<Expr> {
        let start = self.span();
        let kind = match self.peek() {
            JsltToken::Punctuation('(') => return self.parse_parenthesized(),
            JsltToken::Punctuation('[') => self.parse_array(),
            JsltToken::Punctuation('{') => self.parse_object(),
            JsltToken::Keyword("if") => self.parse_conditional(),
            JsltToken::Punctuation('.') | JsltToken::Variable | JsltToken::Name | JsltToken::QualifiedName => {
                self.parse_chain()
            }
            _ => self.parse_literal(),
        };
        Ok(self.finish_expr(start, kind?))
    }

    fn parse_literal(&mut self) -> CompileResult<ExprKind> {
        Ok(match self.peek() {
            JsltToken::Number => ExprKind::Number(self.advance().text),
            JsltToken::String => ExprKind::String(self.parse_string()?.text),
            JsltToken::Keyword("true" | "false") => ExprKind::Bool(self.advance().text == "true"),
            _ if self.consume_if(JsltToken::Keyword("null")) => ExprKind::Null,
            _ => return Err(self.build_expected_error("an expression")),
        })
    }

    fn parse_conditional(&mut self) -> CompileResult<ExprKind> {
        let mut branches = Vec::new();
        while self.consume_if(JsltToken::Keyword("if")) {
            branches.push((self.parse_parenthesized()?, self.parse_block()?));
            if !self.consume_if(JsltToken::Keyword("else")) {
                return Ok(ExprKind::If(branches, None));
            }
        }
        Ok(ExprKind::If(branches, Some(self.parse_block()?)))
    }

    fn parse_chain(&mut self) -> CompileResult<ExprKind> {
        let (token, first) = (self.peek(), self.advance());
        let start = first.span;
        let mut suffixes = Vec::new();
        let head = match token {
            JsltToken::Variable => ExprKind::Variable(first.text[1..].to_owned()),
            JsltToken::Punctuation(_) => {
                if matches!(self.peek(), JsltToken::Name | JsltToken::String | JsltToken::Punctuation('.')) {
                    suffixes.push(SuffixExpr::Key(self.parse_key()?));
                }
                ExprKind::Dot
            }
            _ if self.consume_if(JsltToken::Punctuation('(')) => {
                ExprKind::Call(first, self.parse_list(')', Self::parse_expr)?)
            }
            _ => return Err(self.build_bare_name_error()),
        };
        let head = Expr { kind: Box::new(head), span: start };
        loop {
            if self.consume_if(JsltToken::Punctuation('.')) {
                suffixes.push(SuffixExpr::Key(self.parse_key()?));
            } else if self.peek() == JsltToken::Punctuation('[') {
                suffixes.push(self.parse_index()?);
            } else if suffixes.is_empty() {
                return Ok(*head.kind);
            } else {
                return Ok(ExprKind::Chain(head, suffixes));
            }
        }
    }

    fn build_bare_name_error(&mut self) -> Box<SpannedError> {
        self.position -= 1;
        let (lexeme, error) = (self.lexeme(), self.build_expected_error("an expression"));
        match error.help {
            Some(_) => error,
            None => error
                .with_help(format!("write `.{lexeme}` for a key, `${lexeme}` for a variable or \"{lexeme}\" for text")),
        }
    }

    fn parse_index(&mut self) -> CompileResult<SuffixExpr> {
        let start = self.advance().span;
        let from = if self.peek() == JsltToken::Punctuation(':') { None } else { Some(self.parse_expr()?) };
        let suffix = match (self.consume_if(JsltToken::Punctuation(':')), from) {
            (false, Some(index)) => SuffixExpr::Index(index),
            (_, from) if from.is_some() && self.peek() == JsltToken::Punctuation(']') => {
                SuffixExpr::Slice(from, None, start.extend_to(self.span()))
            }
            (_, from) => SuffixExpr::Slice(from, Some(self.parse_expr()?), start.extend_to(self.span())),
        };
        self.expect_punctuation(']')?;
        Ok(suffix)
    }

    fn parse_array(&mut self) -> CompileResult<ExprKind> {
        self.expect_punctuation('[')?;
        if self.consume_if(JsltToken::Keyword("for")) {
            self.parse_comprehension(']')
        } else {
            self.parse_list(']', Self::parse_expr).map(ExprKind::Array)
        }
    }

    fn parse_comprehension(&mut self, close: char) -> CompileResult<ExprKind> {
        let (sequence, lets) = (self.parse_parenthesized()?, self.parse_lets()?);
        let key = if close == '}' { Some(self.parse_pair_key()?) } else { None };
        let value = self.parse_expr()?;
        let filter = if self.consume_if(JsltToken::Keyword("if")) { Some(self.parse_parenthesized()?) } else { None };
        self.expect_punctuation(close)?;
        Ok(ExprKind::For(ForExpr { sequence, lets, key, value, filter }))
    }

    fn parse_pair_key(&mut self) -> CompileResult<Expr> {
        let key = self.parse_expr()?;
        self.expect_punctuation(':')?;
        Ok(key)
    }

    fn parse_object(&mut self) -> CompileResult<ExprKind> {
        self.expect_punctuation('{')?;
        if self.consume_if(JsltToken::Keyword("for")) {
            return self.parse_comprehension('}');
        }
        let mut object = ObjectExpr { lets: self.parse_lets()?, ..ObjectExpr::default() };
        while !self.consume_if(JsltToken::Punctuation('}')) {
            if self.peek() == STAR {
                object.matcher = Some(self.parse_matcher()?);
                break;
            }
            object.pairs.push((self.parse_pair_key()?, self.parse_expr()?));
            if !self.consume_if(JsltToken::Punctuation(',')) && self.peek() != JsltToken::Punctuation('}') {
                return Err(self.build_expected_error("`,` or `}`"));
            }
        }
        Ok(ExprKind::Object(object))
    }

    fn parse_matcher(&mut self) -> CompileResult<MatcherExpr> {
        let star_span = self.advance().span;
        let mut excluded = Vec::new();
        let mut has_more = self.consume_if(JsltToken::Operator(Operator::Subtract));
        while has_more {
            excluded.push(self.parse_key()?);
            has_more = self.consume_if(JsltToken::Punctuation(','));
        }
        self.expect_punctuation(':')?;
        let value = self.parse_expr()?;
        self.expect_punctuation('}')
            .map_err(|error| error.with_help("`*` comes last in an object, with no comma after it"))?;
        Ok(MatcherExpr { star_span, excluded, value })
    }
}
