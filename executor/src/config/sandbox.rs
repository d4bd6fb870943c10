//! The parts of a sandbox's settings that an agent's permissions decide.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use previewexec_policy::{Hiding, Permissions, QUIET_VARIABLES, Subject, check};
use previewexec_preview::{Cover, CoverKind, Limits};

use crate::context::lookup;

/// Git's automatic maintenance rewrites the logs of every worktree, so it would conflict with each other run.
/// A caller who turns it on again must not have it killed in the background with its locks held.
const GIT_SETTINGS: [(&str, &str); 4] = [
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
    ("gc.autoDetach", "false"),
    ("maintenance.autoDetach", "false"),
];

/// The parts of a `Spec` that the policy decides.
#[derive(Debug)]
pub struct Confinement {
    /// What mounts hide or replace.
    pub covers: Vec<Cover>,
    /// Each read has to be put to the gate.
    pub guard_reads: bool,
    /// The host's devices that the `devices` list names.
    pub devices: Vec<PathBuf>,
    /// The bounds on one run.
    pub limits: Limits,
}

/// The command's environment.
#[derive(Debug)]
pub struct Environment {
    /// What may be passed on, plus the variables that switch off update checks.
    pub passed: Vec<(OsString, OsString)>,
    /// The names of the rest.
    pub withheld: Vec<OsString>,
}

/// What the sandbox has to hide, show and bound for this agent.
pub fn confinement(permissions: &Permissions) -> Confinement {
    let Hiding { hide, replace, guard_reads } = permissions.hiding();
    let hidden = hide.into_iter().map(|path| Cover { path, kind: CoverKind::Hide });
    let replaced = replace.into_iter().map(|(path, bytes)| Cover { path, kind: CoverKind::Replace(bytes) });
    let mut devices = Vec::new();
    find_devices(permissions, Path::new("/dev"), &mut devices);
    let limits = permissions.policy().limits();
    let limits = Limits {
        stage_bytes: limits.stage_size,
        processes: limits.processes,
        effects: limits.effects,
        memory_bytes: limits.memory,
    };
    Confinement { covers: hidden.chain(replaced).collect(), guard_reads, devices, limits }
}

fn find_devices(permissions: &Permissions, directory: &Path, found: &mut Vec<PathBuf>) {
    // The sandbox has its own terminals and shared memory.
    if permissions.names_device(directory).is_none()
        || ["/dev/pts", "/dev/shm"].map(Path::new).contains(&directory)
    {
        return;
    }
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        let (path, Ok(kind)) = (entry.path(), entry.file_type()) else { continue };
        if kind.is_dir() {
            find_devices(permissions, &path, found);
        } else if (kind.is_char_device() || kind.is_block_device())
            && permissions.names_device(&path) == Some(true)
        {
            found.push(path);
        }
    }
}

/// Sorts the caller's variables into those that the command gets and those that it does not.
pub fn environment(permissions: &Permissions, env: &[(OsString, OsString)]) -> Environment {
    let is_passed =
        |(name, value): &(OsString, OsString)| check(permissions, Subject::Env { name, value }).is_allowed();
    let (mut passed, withheld): (Vec<_>, Vec<_>) = env.iter().cloned().partition(is_passed);
    let is_unset = |(name, _): &&(&str, &str)| !env.iter().any(|(given, _)| given.eq_ignore_ascii_case(name));
    passed.extend(QUIET_VARIABLES.iter().filter(is_unset).map(|(name, value)| (name.into(), value.into())));
    renumber_git_settings(&mut passed);
    Environment { passed, withheld: withheld.into_iter().map(|(name, _)| name).collect() }
}

/// Adds [`GIT_SETTINGS`] to the caller's. Git dies if a numbered key or value is missing, so a pair
/// that lost either goes whole.
fn renumber_git_settings(env: &mut Vec<(OsString, OsString)>) {
    let names = |index: usize| [format!("GIT_CONFIG_KEY_{index}"), format!("GIT_CONFIG_VALUE_{index}")];
    let count = lookup(env, "GIT_CONFIG_COUNT").and_then(|count| count.to_str()?.parse().ok()).unwrap_or(0);
    let mut settings: Vec<[OsString; 2]> = Vec::new();
    for index in 0..usize::min(count, env.len()) {
        if let [Some(key), Some(value)] = names(index).map(|name| lookup(env, &name)) {
            settings.push([key.into(), value.into()]);
        }
    }
    let is_unset =
        |(key, _): &&(&str, &str)| !settings.iter().any(|[given, _]| given.eq_ignore_ascii_case(key));
    let added: Vec<_> =
        GIT_SETTINGS.iter().filter(is_unset).map(|(key, value)| [key.into(), value.into()]).collect();
    settings.extend(added);

    let numbered = [&b"GIT_CONFIG_COUNT"[..], b"GIT_CONFIG_KEY_", b"GIT_CONFIG_VALUE_"];
    env.retain(|(name, _)| !numbered.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix)));
    env.push(("GIT_CONFIG_COUNT".into(), settings.len().to_string().into()));
    for (index, setting) in settings.into_iter().enumerate() {
        env.extend(names(index).map(OsString::from).into_iter().zip(setting));
    }
}
