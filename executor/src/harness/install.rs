//! The command `install`.

use std::fs;
use std::path::{Path, PathBuf};

use previewexec_policy::{Decision, MAIN_AGENT, check};
use serde_json::Value;

use super::settings::{Dialect, Settings};
use super::{Adapter, Harness, Pins, files, shell};
use crate::cli::Console;
use crate::error::OrCannot;
use crate::{Context, Error, Options, Result, config, exit, text};

/// Put a coding agent's tool calls in this workspace through previewexec
#[derive(clap::Args)]
pub struct Install {
    harness: Harness,
    /// Take out what an earlier install put in
    #[arg(long)]
    uninstall: bool,
}

/// The changes to a workspace's files. None is made until all are known to be possible.
pub(super) struct Installation<'a> {
    pub context: &'a Context,
    /// False for `--uninstall`.
    pub adding: bool,
    adapter: &'a dyn Adapter,
    pins: Pins,
    /// Each file's new text. `None` removes it.
    changes: Vec<(PathBuf, Option<String>)>,
}

/// Adds the hook to a harness's settings for this workspace, or takes it out.
pub fn install(options: Options, arguments: Install, console: &mut Console) -> Result<u8> {
    if options.lease.is_some() {
        return Err(Error::new("a lease's handle is a secret, and is not written into settings")
            .hint("start the harness with PREVIEWEXEC_LEASE set instead"));
    }
    let (adapter, adding) = (arguments.harness.adapter(), !arguments.uninstall);
    let context = Context::open(&options)?;
    let pins = Pins::new(&context)?;
    if adding {
        require_out_of_reach(&context, &pins)?;
        adapter.rules(&context)?;
    }
    let mut installation = Installation { context: &context, adding, adapter, pins, changes: Vec::new() };
    let next_steps = adapter.install(&mut installation)?;

    for (path, new) in &installation.changes {
        save(path, new.as_deref(), context.workspace())
            .or_cannot(|| format!("change {}", text::path(path)))?;
        console.print(format!(
            "{} {}",
            if new.is_some() { "wrote" } else { "removed" },
            context.display(path)
        ))?;
    }
    let state = match (adding, installation.changes.is_empty()) {
        (true, false) => "now goes",
        (true, true) => "already goes",
        (false, false) => "no longer goes",
        (false, true) => "did not go",
    };
    console.print(format!(
        "{} {state} through previewexec in {}",
        adapter.name(),
        text::path(context.workspace())
    ))?;
    for step in next_steps.iter().filter(|_| adding) {
        console.print(format!("  next: {step}"))?;
    }
    Ok(exit::SUCCESS)
}

/// The harness runs this binary unconfined, so an agent that could replace it would be unconfined too.
fn require_out_of_reach(context: &Context, pins: &Pins) -> Result<()> {
    let (policy, binary) = (&context.config.policy, Path::new(&pins.binary));
    let write = config::write_effect(policy, binary, None).or_cannot(|| "look at this program")?;
    if check(&policy.permissions(pins.agent.as_deref().unwrap_or(MAIN_AGENT)), &write).decision
        != Decision::Allow
    {
        return Ok(());
    }
    Err(Error::new(format!("the agent may write {}, and so could replace its own guard", text::path(binary)))
        .hint("install previewexec outside the workspace (cargo install, pipx install), and run that copy"))
}

impl Installation<'_> {
    /// The hook's command for an event that gates a call. Harnesses run the call if a hook is missing
    /// or killed, so the shell turns every failure into the code that blocks.
    pub fn gate(&self) -> String {
        format!("{} || {{ echo 'previewexec: the call did not run' >&2; exit 2; }}", self.notice())
    }

    /// The hook's command for any other event.
    pub fn notice(&self) -> String {
        shell::join(&self.pins.hook(self.adapter))
    }

    /// The words with which every rewritten shell call starts.
    pub fn runner(&self) -> Vec<&str> {
        shell::runner(&self.pins, self.adapter)
    }

    /// Adds or removes one handler for each event, and then lets `more` edit the file.
    pub fn edit_settings(
        &mut self,
        file: &str,
        dialect: Dialect,
        hooks: &[(&str, &Value)],
        more: impl FnOnce(&Settings) -> Result<()>,
    ) -> Result<()> {
        let path = self.context.workspace().join(file);
        let old = files::read_text(&path)?;
        let settings = Settings::parse(old.as_deref().unwrap_or_default(), &path, dialect)?;
        let before = settings.text();
        let mark = format!(" hook {} --workspace ", self.adapter.name());
        for (event, handler) in hooks {
            settings.set_hook(event, self.adding.then_some(handler), |command| command.contains(&mark))?;
        }
        more(&settings)?;
        if settings.text() != before {
            let keep = !settings.is_empty() || path.is_symlink();
            self.changes.push((path, keep.then(|| settings.text())));
        }
        Ok(())
    }

    /// Writes or removes a file that is previewexec's alone.
    pub fn own_file(&mut self, file: &str, body: String) -> Result<()> {
        const HEADING: &str = "# Written by `previewexec install`, which replaces or removes this file.";
        let path = self.context.workspace().join(file);
        let (old, new) = (files::read_text(&path)?, self.adding.then(|| format!("{HEADING}\n\n{body}")));
        if old.as_ref().is_some_and(|old| !old.starts_with(HEADING)) {
            let in_the_way = Error::new(format!("{} was not written by previewexec", text::path(&path)));
            return if self.adding { Err(in_the_way.hint("give it another name")) } else { Ok(()) };
        }
        if old != new {
            self.changes.push((path, new));
        }
        Ok(())
    }

    /// The step to take if the first of these files that sets `key` gives it the `harmful` value.
    pub fn conflict(
        &self,
        scopes: impl IntoIterator<Item = PathBuf>,
        key: &str,
        harmful: bool,
        consequence: &str,
    ) -> Result<Option<String>> {
        for file in scopes.into_iter().filter(|_| self.adding) {
            if let Some(value) = files::read_json::<Value>(&file)?.pointer(key) {
                let (key, file) = (key[1..].replace('/', "."), self.context.display(&file));
                return Ok((*value == harmful)
                    .then(|| format!("set {key} to {} in {file}, or {consequence}", !harmful)));
            }
        }
        Ok(None)
    }
}

fn save(path: &Path, new: Option<&str>, workspace: &Path) -> std::io::Result<()> {
    let Some(new) = new else {
        fs::remove_file(path)?;
        // Only directories that are now empty go.
        let parents = path.ancestors().skip(1).take_while(|parent| *parent != workspace);
        parents.map_while(|parent| fs::remove_dir(parent).ok()).for_each(drop);
        return Ok(());
    };
    config::replace_file(path, new.as_bytes())
}
