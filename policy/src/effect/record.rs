//! An effect as the report spells it: one flat object, told apart by `kind`.

use std::borrow::Cow;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::de::Error as _;
use serde::ser::SerializeStruct;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Content, Destination, Effect, FileType, Hop, NewLink, Write, WriteKind};
use crate::lossless;

/// Declares the record's optional fields once. Text formats leave out the absent ones, which binary
/// formats cannot do, so `Serialize` is not derived.
macro_rules! record {
    ($($field:ident: $type:ty,)*) => {
        #[derive(Default, Deserialize)]
        struct Record<'a> {
            kind: Cow<'a, str>,
            $($field: Option<$type>,)*
        }

        impl Serialize for Record<'_> {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let all = !serializer.is_human_readable();
                let count = 1 $(+ usize::from(all || self.$field.is_some()))*;
                let mut fields = serializer.serialize_struct("Record", count)?;
                fields.serialize_field("kind", &self.kind)?;
                $(if all || self.$field.is_some() {
                    fields.serialize_field(stringify!($field), &self.$field)?;
                })*
                fields.end()
            }
        }
    };
}

record! {
    path: Cow<'a, str>,
    from: Cow<'a, str>,
    target: Cow<'a, str>,
    resolved: Cow<'a, str>,
    resolved_type: FileType,
    resolved_is_executable: bool,
    via: Cow<'a, [Hop]>,
    before: FileType,
    after: FileType,
    content: Cow<'a, Content>,
    argv: Vec<Cow<'a, str>>,
    needs_privilege: bool,
    host: Cow<'a, str>,
    port: u16,
}

impl<'a> Record<'a> {
    fn at(kind: &'static str, path: Option<&'a Path>, via: &'a [Hop]) -> Self {
        let via = (!via.is_empty()).then_some(via.into());
        Self { kind: kind.into(), path: path.map(lossless::encode), via, ..Self::default() }
    }

    fn of_write(write: &'a Write) -> Self {
        let mut record = Self::at(write.kind.name(), Some(&write.path), &write.via);
        record.before = write.before;
        record.after = write.after;
        record.content = write.content.as_deref().map(Cow::Borrowed);
        match &write.kind {
            WriteKind::Rename { from } => record.from = Some(lossless::encode(from)),
            WriteKind::Symlink(link) => {
                record.target = Some(lossless::encode(&link.target));
                record.resolved = Some(lossless::encode(&link.resolved));
                record.resolved_type = link.resolved_type;
                record.resolved_is_executable = link.resolved_is_executable.then_some(true);
            }
            _ => {}
        }
        record
    }

    fn of(effect: &'a Effect) -> Self {
        let record = || Self::at(effect.kind(), effect.path(), effect.via());
        match effect {
            Effect::Write(write) => Self::of_write(write),
            Effect::Read { .. } | Effect::ConnectSocket { .. } => record(),
            Effect::Exec { argv, needs_privilege, .. } => Self {
                argv: Some(argv.iter().map(lossless::encode).collect()),
                needs_privilege: needs_privilege.then_some(true),
                ..record()
            },
            Effect::Resolve { host } => Self { host: Some(host.into()), ..record() },
            Effect::Connect(Destination { host, port }) => {
                Self { host: Some(host.to_string().into()), port: Some(*port), ..record() }
            }
            Effect::Listen { address, port } => {
                Self { host: Some(address.to_string().into()), port: Some(*port), ..record() }
            }
        }
    }

    fn into_effect(self) -> Option<Effect> {
        let decode = |text: Option<Cow<str>>| lossless::decode(&text?).map(PathBuf::from);
        let via = self.via.unwrap_or_default().into_owned();
        let kind = match &*self.kind {
            "create" => WriteKind::Create,
            "modify" => WriteKind::Modify,
            "delete" => WriteKind::Delete,
            "metadata" => WriteKind::Metadata,
            "rename" => WriteKind::Rename { from: decode(self.from)? },
            "symlink" => WriteKind::Symlink(Box::new(NewLink {
                target: decode(self.target)?,
                resolved: decode(self.resolved)?,
                resolved_type: self.resolved_type,
                resolved_is_executable: self.resolved_is_executable.unwrap_or(false),
            })),
            "read" => return Some(Effect::Read { path: decode(self.path)?, via }),
            "exec" => {
                let argv: Option<Vec<OsString>> =
                    self.argv?.iter().map(|arg| lossless::decode(arg)).collect();
                let needs_privilege = self.needs_privilege.unwrap_or(false);
                return Some(Effect::Exec { path: decode(self.path)?, argv: argv?, needs_privilege });
            }
            "resolve" => return Some(Effect::Resolve { host: self.host?.into_owned() }),
            "connect" if self.path.is_some() => {
                return Some(Effect::ConnectSocket { path: decode(self.path)?, via });
            }
            "connect" => {
                return Some(Effect::Connect(Destination {
                    host: self.host?.parse().ok()?,
                    port: self.port?,
                }));
            }
            "listen" => return Some(Effect::Listen { address: self.host?.parse().ok()?, port: self.port? }),
            _ => return None,
        };
        let content = self.content.map(|content| Box::new(content.into_owned()));
        let (before, after) = (self.before, self.after);
        Some(Effect::Write(Write { kind, path: decode(self.path)?, via, before, after, content }))
    }
}

impl Serialize for Effect {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Record::of(self).serialize(serializer)
    }
}

impl Serialize for Write {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Record::of_write(self).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Effect {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Record::deserialize(deserializer)?
            .into_effect()
            .ok_or_else(|| D::Error::custom("an effect has an unknown kind, or lacks a field of its kind"))
    }
}

impl<'de> Deserialize<'de> for Write {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Effect::deserialize(deserializer)? {
            Effect::Write(write) => Ok(write),
            other => Err(D::Error::custom(format_args!("expected a write, found {:?}", other.kind()))),
        }
    }
}
