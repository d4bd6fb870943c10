//! Turns what a file or fetch tool names into effects at their real targets.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use previewexec_policy::effect::{Effect, Write, WriteKind};
use previewexec_policy::{Decision, Ground, Permissions, Ruling, check, join};

use super::event::Access;
use crate::error::OrCannot;
use crate::{Context, Error, Result, config, text};

/// An effect that a tool would have.
pub struct Foreseen {
    pub effect: Effect,
    /// The same at the path as it was named, if links lead elsewhere from there.
    pub as_named: Option<Effect>,
    pub ruling: Ruling,
}

/// Judges every effect that this access could have.
pub fn foresee(context: &Context, permissions: &Permissions, access: &Access) -> Result<Vec<Foreseen>> {
    let named = match access {
        Access::Fetch(url) => {
            let destination =
                url.parse().map_err(|bad| Error::new(format!("{bad}")).hint("give a whole URL"))?;
            let effect = Effect::Connect(destination);
            return Ok(vec![Foreseen { ruling: check(permissions, &effect), effect, as_named: None }]);
        }
        Access::Read(path) | Access::Search(path) | Access::Write { path, .. } | Access::Delete(path) => path,
    };
    let mut foreseen = Vec::new();
    for path in readings(context, named) {
        let effect =
            effect_at(context, access, &path).or_cannot(|| format!("resolve {}", text::path(&path)))?;
        let mut ruling = check(permissions, &effect);
        if ruling.decision == Decision::Allow {
            ruling = reaches_further(permissions, access, &effect).unwrap_or(ruling);
        }
        let as_named = (!effect.via().is_empty()).then(|| match &effect {
            Effect::Write(write) => Effect::Write(Write::file(join(&context.cwd, &path), write.before)),
            _ => Effect::Read { path: join(&context.cwd, &path), via: Vec::new() },
        });
        if !foreseen.iter().any(|known: &Foreseen| known.effect == effect) {
            foreseen.push(Foreseen { effect, as_named, ruling });
        }
    }
    Ok(foreseen)
}

/// The absolute paths that a harness might take a name for: some expand `~`, and some drop `link/..`
/// before the kernel sees it.
fn readings(context: &Context, named: &str) -> Vec<PathBuf> {
    let paths = [context.cwd.join(named), context.config.places().expand(named.as_ref(), &context.cwd)];
    let mut readings: Vec<_> = paths.into_iter().flat_map(|path| [join(&context.cwd, &path), path]).collect();
    readings.dedup();
    readings
}

fn effect_at(context: &Context, access: &Access, path: &Path) -> std::io::Result<Effect> {
    let policy = &context.config.policy;
    Ok(match access {
        Access::Write { content, .. } => {
            Effect::Write(config::write_effect(policy, path, content.as_deref().map(str::as_bytes))?)
        }
        Access::Delete(_) => {
            let mut write = config::write_effect(policy, path, Some(b""))?;
            // Removing a link leaves its target alone.
            if let (true, Some(parent), Some(name)) = (path.is_symlink(), path.parent(), path.file_name()) {
                let (parent, via) = config::real_path(parent)?;
                write = Write {
                    via,
                    ..Write::file(parent.join(name), Some(previewexec_policy::effect::FileType::Symlink))
                };
            }
            Effect::Write(Write { kind: WriteKind::Delete, after: None, ..write })
        }
        _ => config::real_path(path).map(|(path, via)| Effect::Read { path, via })?,
    })
}

/// These tools run outside any sandbox, so one that would touch more than its target is refused.
/// The same work in a shell is confined, and needs nobody's approval.
fn reaches_further(permissions: &Permissions, access: &Access, effect: &Effect) -> Option<Ruling> {
    let path = effect.path()?;
    let links = effect.via().iter().map(|hop| hop.link.as_path());
    let rule = match access {
        _ if links.chain([path]).any(|step| step.starts_with("/proc")) => {
            "/proc would show the harness's own process, and not what was checked; use the shell"
        }
        Access::Search(_) if path.is_dir() && hides_beneath(permissions, path) => {
            "files that may not be read could lie beneath it; search with grep or rg in the shell, which skips them"
        }
        Access::Write { .. } if fs::metadata(path).is_ok_and(|file| file.is_file() && file.nlink() > 1) => {
            "it has other hard links, which would change too; edit it from the shell, which leaves them alone"
        }
        _ => return None,
    };
    Some(Ruling { decision: Decision::Deny, ground: Ground::Denied, rule: rule.into() })
}

fn hides_beneath(permissions: &Permissions, directory: &Path) -> bool {
    let confinement = config::confinement(permissions);
    confinement.guard_reads || confinement.covers.iter().any(|cover| cover.path.starts_with(directory))
}
