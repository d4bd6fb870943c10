//! Reads git's config format, as git does.

use std::iter::Peekable;

/// One `key = value`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    /// `section.name` or `section.subsection.name`. Only a quoted subsection keeps its case.
    pub key: String,
    /// `None` for a bare key, which means true.
    pub value: Option<Vec<u8>>,
}

/// The settings in order, or `None` if git would refuse the file or might read it another way.
pub fn parse(text: &[u8]) -> Option<Vec<Setting>> {
    if text.contains(&0) {
        return None;
    }
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let ends_crlf = |index: usize| text[index..].starts_with(b"\r\n");
    let bytes = (0..text.len()).filter(|index| !ends_crlf(*index)).map(|index| text[index]);
    let mut input = bytes.chain(*b"\n").peekable();
    let (mut section, mut settings) = (String::new(), Vec::new());
    while let Some(byte) = input.next() {
        match byte {
            b'#' | b';' => drop(input.find(|byte| *byte == b'\n')),
            b'[' => section = parse_section(&mut input)?,
            _ if is_space(byte) => {}
            _ if byte.is_ascii_alphabetic() => {
                let mut key = format!("{section}{}", char::from(byte.to_ascii_lowercase()));
                push_name(&mut input, &mut key, b"-");
                let value = match input.find(|byte| !b" \t".contains(byte))? {
                    b'\n' => None,
                    b'=' => Some(parse_value(&mut input)?),
                    _ => return None,
                };
                settings.push(Setting { key, value });
            }
            _ => return None,
        }
    }
    Some(settings)
}

fn is_space(byte: u8) -> bool {
    b" \t\r\n".contains(&byte)
}

fn push_name(input: &mut Peekable<impl Iterator<Item = u8>>, name: &mut String, signs: &[u8]) {
    while let Some(byte) = input.next_if(|byte| byte.is_ascii_alphanumeric() || signs.contains(byte)) {
        name.push(byte.to_ascii_lowercase().into());
    }
}

/// What follows `[`, as a prefix for keys.
fn parse_section(input: &mut Peekable<impl Iterator<Item = u8>>) -> Option<String> {
    // Each key repeats its section, so an endless one would multiply the file's size.
    const LONGEST: usize = 1024;
    let mut name = String::new();
    push_name(input, &mut name, b"-.");
    if input.next_if(|byte| b" \t\r".contains(byte)).is_some() {
        input.find(|byte| !b" \t\r".contains(byte)).filter(|byte| *byte == b'"')?;
        let mut subsection = Vec::new();
        loop {
            let byte = match input.next()? {
                b'"' => break,
                b'\\' => input.next()?,
                byte => byte,
            };
            subsection.push(Some(byte).filter(|byte| *byte != b'\n')?);
        }
        name = format!("{name}.{}", String::from_utf8(subsection).ok()?);
    }
    (input.next()? == b']' && (1..LONGEST).contains(&name.len())).then(|| name + ".")
}

fn parse_value(input: &mut impl Iterator<Item = u8>) -> Option<Vec<u8>> {
    let (mut value, mut spaces, mut quoted) = (Vec::new(), Vec::new(), false);
    loop {
        let byte = input.next().unwrap_or(b'\n');
        match byte {
            b'\n' => return (!quoted).then_some(value),
            b'#' | b';' if !quoted => return input.find(|byte| *byte == b'\n').map(|_| value),
            _ if is_space(byte) && !quoted => spaces.extend((!value.is_empty()).then_some(byte)),
            _ => {
                value.append(&mut spaces);
                match byte {
                    b'"' => quoted = !quoted,
                    b'\\' => match input.next()? {
                        b'\n' => {}
                        b't' => value.push(b'\t'),
                        b'b' => value.push(8),
                        b'n' => value.push(b'\n'),
                        same @ (b'\\' | b'"') => value.push(same),
                        _ => return None,
                    },
                    _ => value.push(byte),
                }
            }
        }
    }
}
