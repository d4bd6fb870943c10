//! The programs that only read, and the arguments that would make them do more.
//!
//! This only chooses a route. The sandbox is read-only on it, so a wrong guess costs time, not safety.

use crate::defaults::lists;

/// No argument makes these write a file, start a program or connect.
const ALWAYS: &str = "
    : [ arch b2sum basename cat cd cksum cmp column comm cut df diff dirname du echo egrep exit expand expr false
    fgrep fmt fold grep groups head hexdump id join jq ls md5sum nl nproc numfmt od paste printenv printf pwd read
    readlink realpath rev seq sha1sum sha224sum sha256sum sha384sum sha512sum stat strings tail test tr true
    type uname unexpand wc which whoami base32 base64";

const GIT_READERS: &str = "
    annotate blame cat-file check-attr check-ignore cherry count-objects describe diff diff-files diff-index
    diff-tree for-each-ref grep log ls-files ls-tree merge-base name-rev rev-list rev-parse shortlog show
    show-branch show-ref status version whatchanged";

pub(super) fn is_harmless_assignment(assignment: &str) -> bool {
    let (name, value) = assignment.split_once('=').unwrap_or((assignment, ""));
    name.starts_with("LC_")
        || lists("LANG LANGUAGE TZ NO_COLOR COLUMNS IFS", name)
        || (lists("PAGER GIT_PAGER", name) && ["", "cat"].contains(&value))
}

/// With `expands`, the arguments are not known, so only a program that never writes will do.
pub(super) fn only_reads(words: &[impl AsRef<str>], expands: bool) -> bool {
    let words: Vec<&str> = words.iter().map(AsRef::as_ref).collect();
    let Some((program, arguments)) = words.split_first() else { return false };
    let program = ["/usr/bin/", "/bin/"].iter().find_map(|dir| program.strip_prefix(dir)).unwrap_or(program);
    let lacks = |short, long| !has_option(arguments, short, long);
    let operands = || arguments.iter().filter(|word| !word.starts_with('-') || **word == "-");
    match program {
        _ if lists(ALWAYS, program) => true,
        _ if expands => false,
        "bash" | "sh" | "dash" => matches!(arguments, ["-c", line] if super::line_only_reads(line)),
        "command" => matches!(arguments, ["-v" | "-V", ..]),
        "env" | "hostname" => arguments.is_empty(),
        "date" => lacks("s", "set") && operands().all(|word| word.starts_with('+')),
        "rg" => lacks("z", "pre search-zip hostname-bin"),
        "fd" | "fdfind" => lacks("xXl", "exec exec-batch list-details"),
        "sort" => lacks("oT", "output compress-program temporary-directory"),
        // It copies a pipe to a temporary file.
        "tac" => !arguments.is_empty() && arguments.iter().all(|word| !word.starts_with('-')),
        "tree" => lacks("oR", ""),
        "file" => lacks("CzZp", "compile uncompress preserve-date"),
        // A second operand is the output.
        "uniq" | "xxd" => {
            operands().count() <= 1 && !arguments.contains(&"--") && operands().all(|word| !is_glob(word))
        }
        "find" => !arguments.iter().any(|word| {
            ["-delete", "-exec", "-ok", "-fprint", "-fls"].iter().any(|start| word.starts_with(start))
        }),
        "sed" => sed_only_reads(arguments),
        "awk" | "gawk" | "mawk" => awk_only_reads(arguments),
        "git" => git_only_reads(arguments),
        _ => false,
    }
}

/// Whether one of these options is given: in a cluster, or by any abbreviation of its long name.
fn has_option(arguments: &[&str], short: &str, long: &str) -> bool {
    arguments.iter().any(|word| match (word.strip_prefix("--"), word.strip_prefix('-')) {
        (Some(rest), _) => {
            let name = rest.split('=').next().unwrap_or(rest);
            !name.is_empty() && long.split(' ').any(|known| known.starts_with(name))
        }
        (None, Some(cluster)) => cluster.contains(|letter| short.contains(letter)),
        (None, None) => false,
    })
}

fn is_glob(word: &str) -> bool {
    word.contains(['*', '?', '['])
}

/// Scripts that print, delete or substitute, such as `10,20p` and `s/a/b/g`.
fn sed_only_reads(arguments: &[&str]) -> bool {
    let (options, operands): (Vec<&str>, Vec<&str>) =
        arguments.iter().partition(|word| word.starts_with('-'));
    let is_plain = |option: &&str| option[1..].chars().all(|letter| "nErsz".contains(letter));
    let is_harmless = |command: &str| {
        // Between slashes are expressions. What is left must be addresses and commands that write nothing.
        let is_substitution = command.starts_with("s/");
        match command.split('/').collect::<Vec<_>>()[..] {
            _ if command.contains("\\/") || (command.contains('[') && command.contains("/]")) => false,
            [_, _, _, flags] if is_substitution => flags.chars().all(|flag| "gpiI0123456789".contains(flag)),
            ref parts => {
                let mut outside = parts.iter().step_by(2).flat_map(|part| part.chars());
                parts.len() % 2 == 1 && outside.all(|sign| "0123456789,$~+!pdq= ".contains(sign))
            }
        }
    };
    options.iter().all(is_plain)
        && operands
            .first()
            .is_some_and(|script| script.split([';', '\n']).all(|command| is_harmless(command.trim())))
}

/// Programs with no way to redirect, pipe or call out.
fn awk_only_reads(arguments: &[&str]) -> bool {
    let is_plain = |word: &&str| !word.starts_with('-') || word.starts_with("-F") || word.starts_with("-v");
    let can_reach_out = |word: &&str| {
        word.contains(['|', '@'])
            || word.replace(">=", "").contains('>')
            || word.contains("system")
            || word.contains("getline")
    };
    arguments.iter().all(is_plain) && !arguments.iter().any(can_reach_out)
}

fn git_only_reads(mut arguments: &[&str]) -> bool {
    let (subcommand, rest) = loop {
        arguments = match arguments {
            ["-C", _, rest @ ..] | ["--no-pager" | "-P" | "--no-optional-locks", rest @ ..] => rest,
            [subcommand, rest @ ..] => break (*subcommand, rest),
            [] => return false,
        };
    };
    let only = |known: &str| rest.iter().all(|word| lists(known, word));
    let does_more = has_option(
        rest,
        "O",
        "output ext-diff open-files-in-pager dirty broken show-signature remerge-diff help",
    );
    !does_more
        && match subcommand {
            "--version" => rest.is_empty(),
            "branch" => {
                only("-a -r -v -vv -av -avv --all --remotes --verbose --list --show-current --no-color")
            }
            "tag" => rest.is_empty() || matches!(rest, ["-l" | "--list", ..]),
            "remote" => only("-v --verbose") || matches!(rest, ["get-url", ..]),
            "config" => matches!(
                rest,
                ["--get" | "--get-all" | "--get-regexp" | "--list" | "-l" | "get" | "list", ..]
            ),
            "stash" | "worktree" => matches!(rest, ["list", ..]),
            "reflog" => matches!(rest, [] | ["show", ..]),
            _ => lists(GIT_READERS, subcommand),
        }
}
