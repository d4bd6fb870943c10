//! `trust`: a person accepts a project's policy.

use crate::cli::Console;
use crate::config::trust::TrustedCopy;
use crate::config::{PROJECT_FILE, files};
use crate::{Context, Error, Result, exit, text};

/// Accept the project's previewexec.toml as it stands, so that all of it counts
#[derive(clap::Args)]
pub struct Trust {
    /// Take the trust back; the file's restrictions still count
    #[arg(long)]
    revoke: bool,
}

pub fn trust(context: &Context, arguments: Trust, console: &mut Console) -> Result<u8> {
    let person = context.person("trust a policy")?;
    if context.policy_file.is_some() {
        return Err(Error::new("a file that --policy names counts in full already")
            .hint(format!("leave out --policy to trust the project's {PROJECT_FILE}")));
    }
    let path = context.workspace().join(PROJECT_FILE);
    let copy = TrustedCopy::of(context.config.places());
    let _one_writer = copy.lock()?;
    let (old, new) = (
        copy.read()?,
        files::read_project_policy(&path, &context.config.places().home)?.filter(|_| !arguments.revoke),
    );
    let old = old.as_ref().map(|old| old.text());
    match (old, &new) {
        (None, None) if !arguments.revoke => {
            return Err(Error::new(format!("there is no {} to trust", text::path(&path)))
                .hint("`previewexec init` writes one"));
        }
        (_, None) => {
            copy.forget()?;
            console.print(format!("no copy of {} is trusted now", text::path(&path)))?;
        }
        (_, Some(new)) => {
            copy.write(new.text())?;
            let changes = similar::TextDiff::from_lines(old.unwrap_or(""), new.text());
            let changes =
                changes.unified_diff().missing_newline_hint(false).to_string().replace("\r\n", "\n");
            console.print(format!("{changes}trusted {} for {person}", text::path(&path)))?;
        }
    }
    Ok(exit::SUCCESS)
}
