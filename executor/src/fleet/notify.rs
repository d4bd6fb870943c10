//! The command that tells someone that a request has opened.

use std::io::{self, Seek};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use previewexec_policy::authority::Request;
use previewexec_policy::effect::{FileType, Write};
use previewexec_policy::{Decision, check};

use super::Fleet;
use crate::context::LEASE_VARIABLE;
use crate::{Error, Result, config, text};

/// How long a caller waits to learn whether the command failed. A slower one is left to finish.
const PATIENCE: Duration = Duration::from_secs(2);

impl Fleet {
    /// Runs `[fleet] notify` outside the sandbox. The request reaches it only as data: on standard input
    /// and in variables, never as part of its command line.
    pub(super) fn notify(&self, request: &Request) -> Result<()> {
        let argv = self.policy().fleet().notify();
        let Some((program, arguments)) = argv.split_first() else { return Ok(()) };
        let failed = |why: String| Error::new(format!("nobody was notified: the notify command {why}"));
        let script =
            self.policy().fleet().notify_program().filter(|script| self.caller_may_edit(Path::new(script)));
        if let Some(script) = script {
            return Err(failed(format!(
                "{} could be edited by agent \"{}\"",
                text::word(script),
                self.agent()
            ))
            .hint("move it out of the workspace, or name it under [protect] write"));
        }
        let start = || -> io::Result<_> {
            let mut input = tempfile::tempfile_in(self.context.state.root())?;
            text::write_json(io::BufWriter::new(&input), request)?;
            input.rewind()?;
            Command::new(program)
                .args(arguments)
                .env_clear()
                .envs(self.context.env.iter().filter(|(name, _)| name != LEASE_VARIABLE).cloned())
                .env("PREVIEWEXEC_REQUEST", &request.id)
                .env("PREVIEWEXEC_APPROVER", text::line(&request.approver))
                .env("PREVIEWEXEC_QUESTION", text::clip(text::line(&request.question), 4096))
                // Not the workspace, where an agent could plant what a relative name finds.
                .current_dir("/")
                .process_group(0)
                .stdin(input)
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
        };
        let mut child = start().map_err(|reason| failed(format!("could not start: {reason}")))?;
        let (sender, ending) = mpsc::channel();
        std::thread::spawn(move || sender.send(child.wait()));
        match ending.recv_timeout(PATIENCE) {
            Ok(Ok(status)) if !status.success() => Err(failed(format!("ended with {status}"))),
            _ => Ok(()),
        }
    }

    fn caller_may_edit(&self, script: &Path) -> bool {
        let expanded = self.policy().places().expand(script, Path::new(""));
        let is_writable = |path| {
            check(&self.permissions, &Write::file(path, Some(FileType::File))).decision == Decision::Allow
        };
        expanded.is_absolute()
            && config::real_path(&expanded).is_ok_and(|(real, links)| {
                links.into_iter().map(|hop| hop.link).chain([real]).any(is_writable)
            })
    }
}
