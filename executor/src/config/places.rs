//! Home, state, temporary directories and the workspace, found without starting a program.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use previewexec_policy::{Places, git};

use super::files::read_small;
use super::host::Resolver;
use crate::context::lookup;
use crate::error::{Error, Result};
use crate::text;

/// The places that do not depend on the workspace.
pub(super) struct Dirs {
    pub home: PathBuf,
    pub config: PathBuf,
    pub state: PathBuf,
    temp: Vec<PathBuf>,
}

impl Dirs {
    pub fn find(env: &[(OsString, OsString)]) -> Result<Self> {
        let mut resolver = Resolver::default();
        // The XDG rules say to ignore a relative path.
        let var = |name| lookup(env, name).map(PathBuf::from).filter(|path| path.is_absolute());
        let account = || nix::unistd::User::from_uid(nix::unistd::geteuid()).ok()?.map(|user| user.dir);
        let home = var("HOME").or_else(account).ok_or_else(|| {
            Error::new("the home directory is not known").hint("set HOME to an absolute path")
        })?;
        let home = resolver.locate(&home).real;
        let own = |name, usual| var(name).unwrap_or_else(|| home.join(usual));
        // Its own name is kept, so that the rules protect it if it is a link.
        let config = resolver.locate(&own("XDG_CONFIG_HOME", ".config")).real.join("previewexec");
        let state = resolver.locate(&own("XDG_STATE_HOME", ".local/state").join("previewexec")).real;

        let mut temp: Vec<PathBuf> = Vec::new();
        for named in var("TMPDIR").into_iter().chain(["/tmp", "/var/tmp"].map(PathBuf::from)) {
            let real = resolver.locate(&named).real;
            if real != home && real.parent().is_some() && !temp.contains(&real) {
                temp.push(real);
            }
        }
        Ok(Self { home, config, state, temp })
    }

    /// The workspace is `pinned`, else the enclosing git work tree, else `cwd`.
    pub fn with_workspace(self, pinned: Option<&Path>, cwd: &Path) -> Result<Places> {
        let may_guess = |directory: &Path| {
            !self.home.starts_with(directory) && !self.temp.iter().any(|temp| temp.starts_with(directory))
        };
        let is_work_tree = |directory: &&Path| {
            let git = directory.join(".git");
            git.metadata().is_ok_and(|found| found.is_file() || git.join("HEAD").exists())
        };
        let (workspace, no_workspace) = match pinned {
            Some(pinned) => {
                (pinned.join(".").canonicalize().map_err(|reason| bad_workspace(pinned, &reason))?, false)
            }
            None => {
                // A project may keep its temporary directory inside itself.
                let mut enclosing = cwd.ancestors().take_while(|directory| {
                    !self.home.starts_with(directory)
                        && !self.temp.iter().any(|temp| temp == directory && temp != cwd)
                });
                match enclosing.find(is_work_tree).filter(|tree| !self.temp.iter().any(|temp| temp == tree)) {
                    Some(tree) => (tree.to_owned(), false),
                    None => (cwd.to_owned(), !may_guess(cwd)),
                }
            }
        };
        let git_dirs = linked_git_dirs(&workspace).filter(|_| !no_workspace).unwrap_or_default();
        let Self { home, config: config_dir, state: state_dir, temp: temp_dirs } = self;
        Ok(Places { home, workspace, no_workspace, git_dirs, temp_dirs, config_dir, state_dir })
    }
}

fn bad_workspace(path: &Path, reason: &io::Error) -> Error {
    Error::new(format!("cannot use {} as the workspace: {reason}", text::path(path)))
        .hint("name an existing directory, with --workspace or the policy's `workspace` key")
}

/// The directories behind a `.git` file. The file came with the workspace, so it counts only if what
/// it points at points back.
fn linked_git_dirs(workspace: &Path) -> Option<Vec<PathBuf>> {
    let follow = |base: &Path, pointer: &[u8]| {
        base.join(OsStr::from_bytes(pointer.trim_ascii_end())).canonicalize().ok()
    };
    let file = workspace.join(".git");
    let git_dir = follow(workspace, read_small(&file).ok()?.strip_prefix(b"gitdir: ")?)?;
    let named_in = |name: &str| follow(&git_dir, &read_small(&git_dir.join(name)).ok()?);

    if let Some(common) = named_in("commondir") {
        let is_its_worktree =
            git_dir.parent() == Some(&common.join("worktrees")) && common.join("objects").is_dir();
        // Anyone who can write the workspace can forge a git directory inside it.
        let is_forged = git_dir.starts_with(workspace) && !common.starts_with(workspace);
        return (is_its_worktree && !is_forged && named_in("gitdir")? == file)
            .then(|| vec![git_dir.clone(), common]);
    }
    let configs =
        ["config", "config.worktree"].map(|name| git::config::parse(&read_small(&git_dir.join(name)).ok()?));
    let work_tree =
        configs.into_iter().flatten().flatten().rfind(|setting| setting.key == "core.worktree")?.value?;
    (follow(&git_dir, &work_tree)? == workspace).then(|| vec![git_dir.clone()])
}
