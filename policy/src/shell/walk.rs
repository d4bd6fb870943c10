//! Collects the simple commands of a parsed line.

use brush_parser::ast::{
    AndOr, Command, CommandPrefixOrSuffixItem as Item, CompoundCommand, CompoundList, ExtendedTestExpr,
    IoFileRedirectKind, IoFileRedirectTarget, IoRedirect, RedirectList, SeparatorOperator, Word,
};
use brush_parser::word::{self, WordPiece, WordPieceWithSource};
use brush_parser::{ParserOptions, parse_tokens, uncached_tokenize_str};

use super::{SimpleCommand, bounds};

type Result<T = ()> = std::result::Result<T, &'static str>;

const UNPARSABLE: &str = "is not a shell line that can be parsed";
const DEEPEST_SUBSTITUTION: usize = 6;

#[derive(Default)]
pub(super) struct Walk {
    pub(super) commands: Vec<SimpleCommand>,
    /// The line has background jobs, functions or the like, whose effects its commands do not show.
    pub(super) is_involved: bool,
    depth: usize,
}

impl Walk {
    pub(super) fn of(line: &str) -> Result<Self> {
        let mut walk = Self::default();
        walk.line(line).map(|()| walk)
    }

    fn line(&mut self, line: &str) -> Result {
        if self.depth > DEEPEST_SUBSTITUTION {
            return Err("has too many substitutions within each other");
        }
        bounds::check_text(line)?;
        let options = options();
        // The tokenizer never ends if input runs out between words while an empty here-tag is open.
        let ended = format!("{line}\n\n:");
        let mut tokens =
            uncached_tokenize_str(&ended, &options.tokenizer_options()).map_err(|_| UNPARSABLE)?;
        tokens.pop_if(|last| last.to_str() == ":").ok_or(UNPARSABLE)?;
        bounds::check_tokens(&tokens)?;
        let program = parse_tokens(&tokens, &options).map_err(|_| UNPARSABLE)?;
        self.depth += 1;
        program.complete_commands.iter().try_for_each(|list| self.list(list))?;
        self.depth -= 1;
        Ok(())
    }

    fn list(&mut self, list: &CompoundList) -> Result {
        for item in &list.0 {
            self.is_involved |= matches!(item.1, SeparatorOperator::Async);
            let further =
                item.0.additional.iter().map(|(AndOr::And(pipeline) | AndOr::Or(pipeline))| pipeline);
            let pipelines = std::iter::once(&item.0.first).chain(further);
            pipelines.flat_map(|pipeline| &pipeline.seq).try_for_each(|command| self.command(command))?;
        }
        Ok(())
    }

    fn command(&mut self, command: &Command) -> Result {
        match command {
            Command::Simple(simple) => {
                let mut found = SimpleCommand::default();
                simple
                    .prefix
                    .iter()
                    .flat_map(|prefix| &prefix.0)
                    .try_for_each(|item| self.item(item, &mut found))?;
                if let Some(name) = &simple.word_or_name {
                    let name = self.word(name, &mut found)?;
                    found.words.push(name);
                }
                simple
                    .suffix
                    .iter()
                    .flat_map(|suffix| &suffix.0)
                    .try_for_each(|item| self.item(item, &mut found))?;
                self.commands.push(found);
                Ok(())
            }
            Command::Compound(compound, redirects) => {
                self.compound(compound).and_then(|()| self.group(redirects))
            }
            Command::Function(function) => {
                self.is_involved = true;
                self.compound(&function.body.0).and_then(|()| self.group(&function.body.1))
            }
            Command::ExtendedTest(test, redirects) => {
                self.test(&test.expr).and_then(|()| self.group(redirects))
            }
        }
    }

    fn compound(&mut self, compound: &CompoundCommand) -> Result {
        match compound {
            CompoundCommand::BraceGroup(group) => self.list(&group.list),
            CompoundCommand::Subshell(subshell) => self.list(&subshell.list),
            CompoundCommand::Arithmetic(arithmetic) => self.opaque(&arithmetic.expr.value),
            CompoundCommand::ArithmeticForClause(clause) => {
                let header = [&clause.initializer, &clause.condition, &clause.updater];
                header.into_iter().flatten().try_for_each(|part| self.opaque(&part.value))?;
                self.list(&clause.body.list)
            }
            CompoundCommand::ForClause(clause) => {
                self.words(clause.values.iter().flatten()).and_then(|()| self.list(&clause.body.list))
            }
            CompoundCommand::CaseClause(clause) => {
                self.words(clause.cases.iter().flat_map(|case| &case.patterns).chain([&clause.value]))?;
                clause.cases.iter().flat_map(|case| &case.cmd).try_for_each(|list| self.list(list))
            }
            CompoundCommand::IfClause(clause) => {
                let others = clause
                    .elses
                    .iter()
                    .flatten()
                    .flat_map(|other| other.condition.iter().chain([&other.body]));
                [&clause.condition, &clause.then]
                    .into_iter()
                    .chain(others)
                    .try_for_each(|list| self.list(list))
            }
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                self.list(&clause.0).and_then(|()| self.list(&clause.1.list))
            }
            CompoundCommand::Coprocess(coprocess) => {
                self.is_involved = true;
                self.command(&coprocess.body)
            }
        }
    }

    fn test(&mut self, test: &ExtendedTestExpr) -> Result {
        let mut pending = vec![test];
        while let Some(test) = pending.pop() {
            match test {
                ExtendedTestExpr::And(left, right) | ExtendedTestExpr::Or(left, right) => {
                    pending.extend([&**right, &**left])
                }
                ExtendedTestExpr::Not(inner) | ExtendedTestExpr::Parenthesized(inner) => pending.push(inner),
                ExtendedTestExpr::UnaryTest(_, word) => self.words([word])?,
                ExtendedTestExpr::BinaryTest(_, left, right) => self.words([left, right])?,
            }
        }
        Ok(())
    }

    /// The redirections of a whole group.
    fn group(&mut self, redirects: &Option<RedirectList>) -> Result {
        let mut found = SimpleCommand::default();
        redirects
            .iter()
            .flat_map(|list| &list.0)
            .try_for_each(|redirect| self.redirect(redirect, &mut found))?;
        self.commands.extend(found.writes_file.then_some(found));
        Ok(())
    }

    fn item(&mut self, item: &Item, found: &mut SimpleCommand) -> Result {
        match item {
            Item::IoRedirect(redirect) => self.redirect(redirect, found)?,
            Item::AssignmentWord(_, word) if found.words.is_empty() => {
                let assignment = self.word(word, found)?;
                found.assignments.push(assignment);
            }
            Item::Word(word) | Item::AssignmentWord(_, word) => {
                let word = self.word(word, found)?;
                found.words.push(word);
            }
            Item::ProcessSubstitution(_, subshell) => {
                self.list(&subshell.list)?;
                found.words.push("/dev/fd/63".to_owned());
            }
        }
        Ok(())
    }

    fn redirect(&mut self, redirect: &IoRedirect, found: &mut SimpleCommand) -> Result {
        let (target, is_output, may_be_descriptor) = match redirect {
            IoRedirect::HereDocument(_, document) if document.requires_expansion => {
                return self.substitutions(&document.doc.value);
            }
            IoRedirect::HereDocument(..) | IoRedirect::File(_, _, IoFileRedirectTarget::Fd(_)) => {
                return Ok(());
            }
            IoRedirect::File(_, _, IoFileRedirectTarget::ProcessSubstitution(_, subshell)) => {
                return self.list(&subshell.list);
            }
            IoRedirect::HereString(_, word) => (word, false, false),
            IoRedirect::OutputAndError(word, _) => (word, true, false),
            IoRedirect::File(_, kind, IoFileRedirectTarget::Filename(word)) => {
                (word, !matches!(kind, IoFileRedirectKind::Read), false)
            }
            IoRedirect::File(_, _, IoFileRedirectTarget::Duplicate(word)) => (word, true, true),
        };
        let target = self.word(target, found)?;
        let is_descriptor =
            may_be_descriptor && target.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
        found.writes_file |= is_output && !is_descriptor && target != "/dev/null";
        // The shell itself connects for these names.
        self.is_involved |= target.starts_with("/dev/tcp/") || target.starts_with("/dev/udp/");
        Ok(())
    }

    fn words<'a>(&mut self, words: impl IntoIterator<Item = &'a Word>) -> Result {
        words.into_iter().try_for_each(|word| self.word(word, &mut SimpleCommand::default()).map(drop))
    }

    /// The word without its quotes.
    fn word(&mut self, word: &Word, found: &mut SimpleCommand) -> Result<String> {
        let typed = word.value.as_str();
        if !typed.contains(['$', '`', '\'', '"', '\\', '{']) {
            return Ok(typed.to_owned());
        }
        if typed.starts_with('\'') && typed.ends_with('\'') && typed.matches('\'').count() == 2 {
            return Ok(typed.trim_matches('\'').to_owned());
        }
        if typed.contains(['$', '`'])
            || ["@(", "*(", "+(", "?(", "!("].iter().any(|glob| typed.contains(glob))
        {
            bounds::check_word(typed)?;
        }
        let mut text = String::new();
        let pieces = word::parse(typed, &options()).map_err(|_| UNPARSABLE)?;
        self.pieces(&pieces, typed, false, &mut text, found)?;
        Ok(text)
    }

    fn pieces(
        &mut self,
        pieces: &[WordPieceWithSource],
        typed: &str,
        is_quoted: bool,
        text: &mut String,
        found: &mut SimpleCommand,
    ) -> Result {
        for WordPieceWithSource { piece, start_index, end_index } in pieces {
            let source = typed.get(*start_index..*end_index).unwrap_or("");
            match piece {
                WordPiece::Text(plain) => {
                    found.expands |=
                        !is_quoted && plain.contains('{') && (typed.contains(',') || typed.contains(".."));
                    text.push_str(plain);
                }
                WordPiece::SingleQuotedText(plain) => text.push_str(plain),
                WordPiece::AnsiCQuotedText(escaped) => {
                    found.expands |= escaped.contains('\\');
                    text.push_str(escaped);
                }
                WordPiece::EscapeSequence(escape) => text.push_str(escape.get(1..).unwrap_or("")),
                WordPiece::DoubleQuotedSequence(inner) | WordPiece::GettextDoubleQuotedSequence(inner) => {
                    self.pieces(inner, typed, true, text, found)?;
                }
                WordPiece::TildeExpansion(_) => text.push_str(source),
                WordPiece::CommandSubstitution(line) | WordPiece::BackquotedCommandSubstitution(line) => {
                    self.line(line)?;
                    found.expands = true;
                    text.push_str(source);
                }
                WordPiece::ParameterExpansion(_) | WordPiece::ArithmeticExpression(_) => {
                    let inner = source.get(2..).unwrap_or("");
                    if !inner
                        .trim_end_matches('}')
                        .bytes()
                        .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
                    {
                        self.opaque(inner)?;
                    }
                    found.expands = true;
                    text.push_str(source);
                }
            }
        }
        Ok(())
    }

    /// Arithmetic and operators on parameters, which can assign and can evaluate a variable's text.
    fn opaque(&mut self, text: &str) -> Result {
        self.is_involved = true;
        self.substitutions(text)
    }

    /// Finds the commands in text in which quotes have no meaning.
    fn substitutions(&mut self, text: &str) -> Result {
        let Some(start) = text.find("$(").into_iter().chain(text.find('`')).min() else { return Ok(()) };
        let text = &text[start..];
        bounds::check_word(text)?;
        let pieces = word::parse_heredoc(text, &options()).map_err(|_| UNPARSABLE)?;
        self.pieces(&pieces, text, true, &mut String::new(), &mut SimpleCommand::default())
    }
}

/// A tilde stays as it was typed, and the parser panics on a `~N` that is too large for it.
fn options() -> ParserOptions {
    ParserOptions { tilde_expansion_at_word_start: false, ..ParserOptions::default() }
}
