//! The parser recurses and backtracks, so its time and stack grow fast with nesting. These bounds
//! are tested before it runs, and err towards refusing.

use brush_parser::Token;

const LONGEST_LINE: usize = 1 << 20;
/// Of constructs that could nest, however they are laid out. This bounds the stack.
const MOST_OPENERS: usize = 128;
/// Of those that do nest. This bounds the time.
const DEEPEST: usize = 6;

const TOO_DEEP: &str = "is nested too deeply to be read";

pub(super) fn check_text(text: &str) -> Result<(), &'static str> {
    if text.len() > LONGEST_LINE {
        return Err("is longer than the limit of 1 MiB");
    }
    let openers =
        text.as_bytes().windows(2).filter(|pair| matches!(pair, [b'$', b'(' | b'{' | b'['])).count();
    if openers > MOST_OPENERS { Err(TOO_DEEP) } else { Ok(()) }
}

pub(super) fn check_tokens(tokens: &[Token]) -> Result<(), &'static str> {
    let (mut open, mut openers) = (Vec::new(), 0);
    let mut starts_command = true;
    // The parser panics on a descriptor that is too large for it.
    let is_huge = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit()) && text.parse::<i32>().is_err();
    let is_redirection =
        |token: &Token| matches!(token, Token::Operator(text, _) if text.starts_with(['<', '>']));
    let are_joined = |pair: &[Token]| pair[0].location().end.index == pair[1].location().start.index;
    if tokens.windows(2).any(|pair| is_redirection(&pair[1]) && are_joined(pair) && is_huge(pair[0].to_str()))
    {
        return Err("redirects a descriptor that cannot exist");
    }
    for token in tokens {
        let text = token.to_str();
        let closer = match text {
            "(" => Some(")"),
            "{" => Some("}"),
            "if" => Some("fi"),
            "case" => Some("esac"),
            "for" | "while" | "until" | "select" => Some("done"),
            _ => None,
        };
        open.extend(closer);
        openers += usize::from(closer.is_some() || ["!", "coproc", "function"].contains(&text));
        // `echo fi` closes nothing.
        if open.last() == Some(&text) && (starts_command || text == ")") {
            open.pop();
        }
        starts_command = matches!(token, Token::Operator(..)) && !text.contains(['<', '>']);
        if open.len() > DEEPEST || openers > MOST_OPENERS {
            return Err(TOO_DEEP);
        }
    }
    Ok(())
}

/// Brackets within one word. A closing one counts only if no quote could have hidden it.
pub(super) fn check_word(word: &str) -> Result<(), &'static str> {
    /// A bracket that is still open, and the quotes that have been opened since.
    struct Open {
        closer: char,
        quote: Option<char>,
    }
    let mut open: Vec<Open> = Vec::new();
    let mut characters = word.chars();
    while let Some(character) = characters.next() {
        match (character, open.last_mut()) {
            ('(' | '{' | '[', _) => {
                let closer = if character == '(' { ')' } else { char::from(character as u8 + 2) };
                open.push(Open { closer, quote: None });
            }
            ('\\', _) if characters.clone().next().is_some_and(|next| !"({[".contains(next)) => {
                characters.next();
            }
            ('\'' | '"' | '`', Some(last)) if last.quote.is_none() => last.quote = Some(character),
            (_, Some(last)) if last.quote == Some(character) => last.quote = None,
            (_, Some(last)) if last.quote.is_none() && last.closer == character => drop(open.pop()),
            _ => {}
        }
        if open.len() > DEEPEST {
            return Err(TOO_DEEP);
        }
    }
    Ok(())
}
