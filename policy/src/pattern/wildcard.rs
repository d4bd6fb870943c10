//! Text in which `*` stands for any run of bytes. Matching needs no compiled automaton.

/// The literal pieces between the stars. There is always at least one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Wildcard(Vec<Vec<u8>>);

impl Wildcard {
    /// A backslash takes the next byte literally.
    pub(crate) fn new(text: &[u8]) -> Self {
        let (mut pieces, mut piece) = (Vec::new(), Vec::new());
        let mut bytes = text.iter().copied();
        while let Some(byte) = bytes.next() {
            match byte {
                b'*' => pieces.push(std::mem::take(&mut piece)),
                b'\\' => piece.push(bytes.next().unwrap_or(byte)),
                _ => piece.push(byte),
            }
        }
        pieces.push(piece);
        Self(pieces)
    }

    /// Puts a backslash before each backslash and each of the `special` characters.
    pub(crate) fn escape(text: &str, special: &str) -> String {
        let mut escaped = String::with_capacity(text.len());
        for character in text.chars() {
            if character == '\\' || special.contains(character) {
                escaped.push('\\');
            }
            escaped.push(character);
        }
        escaped
    }

    pub(crate) fn literal(&self) -> Option<&[u8]> {
        match &self.0[..] {
            [only] => Some(only),
            _ => None,
        }
    }

    pub(crate) fn matches(&self, text: &[u8]) -> bool {
        let [first, middle @ .., last] = &self.0[..] else { return self.literal() == Some(text) };
        let inner = text.strip_prefix(&first[..]).and_then(|rest| rest.strip_suffix(&last[..]));
        let Some(inner) = inner else { return false };
        let after = |rest: &'_ [u8], piece: &[u8]| {
            rest.windows(piece.len()).position(|window| window == piece).map(|start| start + piece.len())
        };
        let mut pieces = middle.iter().filter(|piece| !piece.is_empty());
        pieces.try_fold(inner, |rest, piece| Some(&rest[after(rest, piece)?..])).is_some()
    }

    /// Whether all that `other` matches is matched here. Its stars become a byte that no text has,
    /// so only a star can match them.
    pub(crate) fn contains(&self, other: &Self) -> bool {
        self.matches(&other.0.join(&0))
    }
}
