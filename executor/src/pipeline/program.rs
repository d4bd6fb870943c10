//! What a call runs, and what can be told from its words alone.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use previewexec_policy::effect::Effect;
use previewexec_policy::{Decision, Permissions, Ruling, Subject, check, shell};

use crate::{Context, Error, Result, config};

/// Readers that leave standard input alone, unless an argument names it.
const IGNORE_INPUT: [&str; 12] =
    ["cd", "du", "echo", "find", "git", "ls", "printf", "pwd", "stat", "test", "tree", "true"];

#[derive(Clone, Debug)]
pub(crate) enum Program {
    Argv(Vec<OsString>),
    Line(OsString),
}

/// Where a reader's words can lead it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reach {
    Workspace,
    /// It could come upon a hidden path that the host has made or replaced since the covers were mounted.
    Anywhere,
}

impl Program {
    pub(super) fn validate(&self) -> Result<()> {
        let words = match self {
            Self::Argv(argv) => argv.as_slice(),
            Self::Line(line) => std::slice::from_ref(line),
        };
        if words.is_empty() {
            return Err(Error::new("a command is missing")
                .hint("give one after --, as in `previewexec -- make test`, or a shell line after -c"));
        }
        if words.iter().any(|word| word.as_encoded_bytes().contains(&0)) {
            return Err(Error::new("the command holds a NUL byte, which no argument can")
                .hint("pass such data in a file or on standard input"));
        }
        Ok(())
    }

    /// What is executed. `path` is the command's `PATH`.
    pub(super) fn argv(&self, path: Option<&OsStr>) -> Vec<OsString> {
        let line = match self {
            Self::Argv(argv) => return argv.clone(),
            Self::Line(line) => line.as_os_str(),
        };
        let shell = match find_program("bash".as_ref(), path) {
            Some(_) => "bash",
            None if Path::new("/bin/bash").exists() => "/bin/bash",
            None => "/bin/sh",
        };
        let mut argv = vec![shell.into(), "-c".into()];
        if matches!(line.as_encoded_bytes().first(), Some(b'-' | b'+')) {
            argv.push("--".into());
        }
        argv.push(line.into());
        argv
    }

    fn as_subject<T>(&self, judge: impl FnOnce(Subject) -> T) -> T {
        match self {
            Self::Argv(argv) => judge(Subject::Argv(argv)),
            Self::Line(line) => judge(Subject::Line(&line.to_string_lossy())),
        }
    }

    /// The words of each simple command. None at all if the line cannot be parsed.
    fn commands(&self) -> Vec<Vec<OsString>> {
        match self {
            Self::Argv(argv) => vec![argv.clone()],
            Self::Line(line) => {
                let commands = shell::simple_commands(&line.to_string_lossy()).unwrap_or_default();
                let words =
                    commands.into_iter().map(|command| command.words).filter(|words| !words.is_empty());
                words.map(|words| words.into_iter().map(Into::into).collect()).collect()
            }
        }
    }

    /// The commands that a rule denies or protects, before any of them has started.
    pub(super) fn tripwires(&self, context: &Context, permissions: &Permissions) -> Vec<(Effect, Ruling)> {
        let whole = self.as_subject(|subject| check(permissions, subject));
        if whole.decision == Decision::Allow {
            return Vec::new();
        }
        let search = context.var("PATH");
        let start = |argv: Vec<OsString>| {
            let path = find_program(&argv[0], search).unwrap_or_else(|| context.cwd.join(&argv[0]));
            Effect::Exec { path: path.canonicalize().unwrap_or(path), argv, needs_privilege: false }
        };
        let mut tripped = Vec::new();
        for argv in self.commands() {
            let ruling = check(permissions, Subject::Argv(&argv));
            if ruling.decision != Decision::Allow {
                tripped.push((start(argv), ruling));
            }
        }
        if tripped.iter().all(|(_, ruling)| ruling.decision < whole.decision) {
            tripped.push((start(self.argv(search)), whole));
        }
        tripped
    }

    pub(super) fn runs_live(&self, permissions: &Permissions) -> bool {
        self.as_subject(|subject| permissions.runs_live(subject))
    }

    /// How far the command may read, if it suits the fast route. That records no reads, so a command
    /// that names a hidden path is previewed instead, and its refusal can be explained.
    pub(super) fn fast_reach(&self, context: &Context, permissions: &Permissions) -> Option<Reach> {
        let is_plain = match self {
            Self::Argv(argv) => shell::argv_only_reads(argv).then_some(true),
            Self::Line(line) => {
                let line = line.to_str().filter(|line| shell::line_only_reads(line));
                line.map(shell::names_all_it_reads)
            }
        }?;
        let places = context.config.places();
        let is_near = |real: &Path| {
            // A pattern such as `/api/v1` is no path.
            let top: PathBuf = real.iter().take(2).collect();
            let is_nothing = || !top.exists() && !top.to_string_lossy().contains(['*', '?', '[']);
            real.starts_with(&places.workspace) || real.starts_with("/usr") || is_nothing()
        };
        let mut stays = is_plain && is_near(&context.cwd) && !places.home.starts_with(&places.workspace);
        for word in self.commands().iter().flat_map(|words| &words[1..]).map(Path::new) {
            let path = match ["~", "$HOME"].iter().find_map(|home| word.strip_prefix(home).ok()) {
                Some(rest) => places.home.join(rest),
                None => context.cwd.join(word),
            };
            let Ok((real, _)) = config::real_path(&path) else { continue };
            if check(permissions, Subject::Read(&real)).decision != Decision::Allow {
                return None;
            }
            stays &= is_near(&real);
        }
        Some(if stays { Reach::Workspace } else { Reach::Anywhere })
    }

    pub(super) fn ignores_input(&self) -> bool {
        let names_input = |word: &OsString| {
            word == "-" || ["stdin", "--batch"].iter().any(|sign| word.to_string_lossy().contains(sign))
        };
        let ignores = |words: &Vec<OsString>| {
            IGNORE_INPUT.iter().any(|name| words[0] == *name) && !words.iter().any(names_input)
        };
        self.commands().iter().all(ignores)
    }
}

fn find_program(name: &OsStr, path: Option<&OsStr>) -> Option<PathBuf> {
    let directories = std::env::split_paths(path?).filter(|directory| directory.is_absolute());
    directories.map(|directory| directory.join(name)).find(|candidate| candidate.is_file())
}
