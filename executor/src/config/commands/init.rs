//! `init`: writes a starter policy, or adds to the one that is there.

use std::path::PathBuf;

use previewexec_policy::{List, MAIN_AGENT, Rule, Table, amend};

use crate::cli::Console;
use crate::config::trust::TrustedCopy;
use crate::config::{PROJECT_FILE, files, registries, srt};
use crate::error::OrCannot;
use crate::{Caller, Context, Error, Options, Result, exit, text};

const STARTER: &str = include_str!("../starter.toml");
const MAIN: Table = Table::Agent(MAIN_AGENT);

/// Write a starter policy, and offer the registries that your package managers use
#[derive(clap::Args)]
pub struct Init {
    /// Write your own policy, for every project, in place of the project's previewexec.toml
    #[arg(long)]
    user: bool,
    /// Allow those registries without asking
    #[arg(long)]
    allow_registries: bool,
    /// Import srt's settings file [default: ~/.srt-settings.json]
    #[arg(long, value_name = "FILE", alias = "from-srt")]
    srt: Option<Option<PathBuf>>,
}

pub fn init(options: Options, arguments: Init, console: &mut Console) -> Result<u8> {
    if options.policy.is_some() {
        return Err(Error::new(format!("init writes {PROJECT_FILE}, not a file that --policy names"))
            .hint("leave out --policy; --workspace chooses the directory"));
    }
    let context = &Context::open(&options)?;
    let places = context.config.places();
    let path = if arguments.user {
        context.person("write the user's policy")?;
        places.config_dir.join(files::USER_FILE)
    } else if places.no_workspace {
        return Err(Error::new(format!("{} is no project directory", text::path(&places.workspace)))
            .hint("change to a project, or give --user for a policy that holds everywhere"));
    } else {
        places.workspace.join(PROJECT_FILE)
    };
    let existing = files::read_policy(&path)?.map(|file| file.text().to_owned());
    if existing.is_some() && arguments.srt.is_none() && !arguments.allow_registries {
        return Err(Error::new(format!("{} exists already, and was left as it is", text::path(&path)))
            .hint("edit it, or add to it with --allow-registries or --srt"));
    }

    let mut policy = existing.clone().unwrap_or_else(|| STARTER.to_owned());
    if let Some(file) = &arguments.srt {
        let file = file
            .as_ref()
            .map_or_else(|| places.home.join(".srt-settings.json"), |file| context.cwd.join(file));
        let json = console.read_file(&file)?;
        let import = srt::import(&json, places).or_cannot(|| format!("import {}", text::path(&file)));
        policy = add_import(
            &policy,
            import.map_err(|error| error.hint("correct that file and call again"))?,
            console,
        )?;
    }
    if existing.is_none() || arguments.allow_registries {
        policy = offer_registries(context, policy, arguments.allow_registries, options.at_terminal, console)?;
    }

    let copy = TrustedCopy::of(places);
    let _one_writer = copy.lock()?;
    // Lines that nobody has accepted must not become trusted by being added to.
    let is_vouched_for = matches!(context.caller, Caller::Person { .. })
        && (existing.is_none() || copy.current_text()? == existing);
    files::save(&path, &policy)?;
    let standing = match (arguments.user, is_vouched_for) {
        (true, _) => "",
        (false, true) => {
            copy.write(&policy).map(|()| ", and trusted it; run `previewexec trust` after each edit")?
        }
        (false, false) => "; only its restrictions count until a person runs `previewexec trust`",
    };
    console.print(format!("wrote {}{standing}", text::path(&path)))?;
    Ok(exit::SUCCESS)
}

fn add_import(policy: &str, import: srt::Import, console: &mut Console) -> Result<String> {
    let mut policy = amend(&amend(policy, MAIN, &import.allowed, "")?, Table::Deny, &import.denied, "")?;
    if import.confine_reads {
        let mut document: toml_edit::DocumentMut = policy.parse().or_cannot(|| "add to the policy")?;
        document["agents"][MAIN_AGENT]["confine_reads"] = toml_edit::value(true);
        policy = document.to_string();
        console
            .print("allowRead reopens part of a denied tree, so the agent's reads are confined instead")?;
    }
    console.print(format!("imported {}", text::count(import.allowed.len() + import.denied.len(), "rule")))?;
    if !import.skipped.is_empty() {
        console.print(format!(
            "not imported, having no counterpart: {}",
            text::line(import.skipped.join(", "))
        ))?;
    }
    Ok(policy)
}

fn offer_registries(
    context: &Context,
    mut policy: String,
    accepted: bool,
    may_ask: bool,
    console: &mut Console,
) -> Result<String> {
    let found = registries::reported(context);
    if found.is_empty() {
        return console.print("no package manager reported a registry").map(|()| policy);
    }
    console.print("your package managers use these registries:")?;
    found.iter().try_for_each(|(domain, tool)| console.print(format!("  {domain}  ({tool})")))?;
    if !(accepted || may_ask && agrees(console)) {
        console.print("none is allowed yet; `previewexec init --allow-registries` adds them")?;
        return Ok(policy);
    }
    for (domain, tool) in found {
        policy = amend(&policy, MAIN, &[Rule::new(List::Domains, domain)], &format!("reported by {tool}"))?;
    }
    Ok(policy)
}

fn agrees(console: &mut Console) -> bool {
    let mut reply = String::new();
    let _ = write!(console.out, "allow them? [y/N] ").and_then(|()| console.out.flush());
    std::io::stdin().read_line(&mut reply).is_ok() && ["y", "yes"].contains(&&*reply.trim().to_lowercase())
}
