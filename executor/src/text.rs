//! Keeps untrusted bytes text: in a terminal, in JSON and in a shell line.

use std::ffi::OsStr;
use std::fmt::Write as _;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use previewexec_policy::shell::quote;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Whether a terminal would act on this character, reorder text around it, or show nothing for it.
fn is_active(character: char) -> bool {
    character.is_control()
        || matches!(character,
            '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}'..='\u{1160}' | '\u{180e}' | '\u{200b}'..='\u{200f}'
            | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{3164}' | '\u{feff}' | '\u{ffa0}'
            | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e007f}')
}

/// Spells invalid bytes, and the characters that `must_escape` picks, as bash's `$'...'` does.
fn escape(bytes: &[u8], must_escape: impl Fn(char) -> bool) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            let code = u32::from(character);
            let _ = match character {
                _ if !must_escape(character) => text.write_char(character),
                '\n' | '\r' | '\t' | '\\' | '\'' => write!(text, "{}", character.escape_default()),
                '\0'..='\x7f' => write!(text, "\\x{code:02x}"),
                '\u{80}'..='\u{ffff}' => write!(text, "\\u{code:04x}"),
                _ => write!(text, "\\U{code:08x}"),
            };
        }
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

/// Text that must stay on one line, such as a note's first line or a host name. Idempotent.
pub fn line(bytes: impl AsRef<[u8]>) -> String {
    escape(bytes.as_ref(), is_active)
}

/// Text that keeps its newlines and tabs, such as a diff. Idempotent.
pub fn block(bytes: impl AsRef<[u8]>) -> String {
    // A large diff is mostly such lines.
    if let Ok(plain) = str::from_utf8(bytes.as_ref())
        && plain.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\t'))
    {
        return plain.to_owned();
    }
    escape(bytes.as_ref(), |character| is_active(character) && !matches!(character, '\n' | '\t'))
}

/// A name as a string for JSON, without loss: a byte that is not UTF-8 becomes U+0000 and two hex digits.
pub fn unicode(name: impl AsRef<OsStr>) -> String {
    previewexec_policy::lossless::encode(name.as_ref()).into_owned()
}

/// One word for display: on one line, quoted unless plain, and the same bytes again if pasted into bash.
pub fn word(word: impl AsRef<OsStr>) -> String {
    let word = word.as_ref();
    match word.to_str() {
        Some(plain) if !plain.contains(is_active) => quote(plain).into_owned(),
        _ => format!("$'{}'", escape(word.as_bytes(), |c| is_active(c) || matches!(c, '\\' | '\''))),
    }
}

/// A command for display.
pub fn command(argv: &[impl AsRef<OsStr>]) -> String {
    argv.iter().map(word).collect::<Vec<_>>().join(" ")
}

/// A path for display.
pub fn path(path: impl AsRef<Path>) -> String {
    word(path.as_ref())
}

/// A path for display, relative to the workspace or else to `~` where it lies beneath them.
pub fn short_path(full: &Path, workspace: &Path, home: &Path) -> String {
    match (full.strip_prefix(workspace), full.strip_prefix(home)) {
        (Ok(inside), _) if inside.as_os_str().is_empty() => ".".to_owned(),
        (Ok(inside), _) => path(inside),
        (_, Ok(inside)) if !inside.as_os_str().is_empty() && home.parent().is_some() => {
            format!("~/{}", path(inside))
        }
        _ => path(full),
    }
}

/// At most `limit` characters of text that is safe already, with a mark where it was cut.
pub fn clip(mut text: String, limit: usize) -> String {
    if let Some((end, _)) = text.char_indices().nth(limit) {
        text.truncate(end);
        text.push_str("...");
    }
    text
}

/// "1 change", "2 changes".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Reads a JSON file, which may start with a byte-order mark.
pub fn read_json<T: DeserializeOwned>(file: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file))
}

/// Writes one line of JSON in which no character is active in a terminal.
pub fn write_json(mut out: impl io::Write, value: &impl Serialize) -> io::Result<()> {
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut out, InertJson))?;
    out.write_all(b"\n")
}

struct InertJson;

impl serde_json::ser::Formatter for InertJson {
    fn write_string_fragment<W: ?Sized + io::Write>(
        &mut self,
        out: &mut W,
        fragment: &str,
    ) -> io::Result<()> {
        let mut written = 0;
        for (start, active) in fragment.match_indices(is_active) {
            out.write_all(&fragment.as_bytes()[written..start])?;
            active.encode_utf16().try_for_each(|unit| write!(out, "\\u{unit:04x}"))?;
            written = start + active.len();
        }
        out.write_all(&fragment.as_bytes()[written..])
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn escapes_what_a_terminal_would_act_on() {
        assert_eq!(line(b"a\x1b[2K\r\n\xff"), r"a\x1b[2K\r\n\xff");
        assert_eq!(line("caf\u{e9}\u{9b}\u{202e}\u{e0041}"), "caf\u{e9}\\u009b\\u202e\\U000e0041");
        assert_eq!(block("a\tb\n\x07"), "a\tb\n\\x07");
        assert_eq!(path("two words"), "'two words'");
        assert_eq!(path("it's\n"), r"$'it\'s\n'");
    }

    #[test]
    fn shortens_paths_by_whole_components() {
        let short = |full| short_path(Path::new(full), Path::new("/h/p"), Path::new("/h"));
        assert_eq!(
            ["/h/p/a", "/h/p", "/h/p-old/a", "/h/p/~", "/e"].map(short),
            ["a", ".", "~/p-old/a", "'~'", "/e"]
        );
    }

    #[test]
    fn a_shell_reads_quoted_words_back() {
        let words =
            ["", "a b", "it's", "$(id) `id` \\ !", "a=b", "~", "*", "x\ny\x1b1", "\u{202e}0", "\\n\t'"];
        for spell in [(|text| quote(text).into_owned()) as fn(&str) -> String, |text| word(text)] {
            let script = format!("printf '%s\\0' {}", words.map(spell).join(" "));
            let output =
                Command::new("bash").env("LC_ALL", "C.UTF-8").args(["-c", &script]).output().unwrap();
            assert_eq!(String::from_utf8(output.stdout).unwrap(), words.join("\0") + "\0");
        }
    }

    proptest! {
        #[test]
        fn any_bytes_become_one_inert_line(bytes: Vec<u8>) {
            let shown = line(&bytes);
            prop_assert!(!shown.contains(is_active));
            prop_assert!(!word(OsStr::from_bytes(&bytes)).contains(is_active));
            prop_assert_eq!(line(&shown), shown);
        }

        #[test]
        fn json_is_inert_and_reads_back(characters: Vec<char>) {
            let original: String = characters.into_iter().collect();
            let mut json = Vec::new();
            write_json(&mut json, &original).unwrap();
            prop_assert!(!str::from_utf8(&json).unwrap().trim_end_matches('\n').contains(is_active));
            prop_assert_eq!(serde_json::from_slice::<String>(&json).unwrap(), original);
        }
    }
}
