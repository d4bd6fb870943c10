//! What the rules know about git: its config files, its directories and its command line.

pub mod config;
pub(crate) mod keys;
pub(crate) mod layout;

/// Git's arguments from the subcommand on.
pub(crate) fn without_global_options<'a, 'b>(mut arguments: &'a [&'b str]) -> &'a [&'b str] {
    const WITH_VALUE: [&str; 7] =
        ["-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env", "--attr-source"];
    loop {
        arguments = match arguments {
            [option, _, rest @ ..] if WITH_VALUE.contains(option) => rest,
            [option, rest @ ..] if option.starts_with('-') => rest,
            _ => return arguments,
        };
    }
}
