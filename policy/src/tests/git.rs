use std::io::Write as _;
use std::process::{Command, Stdio};

use proptest::prelude::*;

use super::*;
use crate::Ground::{Allowed, Protected};
use crate::effect::Content;
use crate::git::config::{Setting, parse};

const FRESH: &str = "[core]\n\trepositoryformatversion = 0\n\tfilemode = true\n\tbare = false\n";

fn rewrite(at: &str, before: &str, after: &str) -> Write {
    assert!(policy("").judges_content(&path(at)));
    Write { content: Some(Content { before: before.into(), after: after.into() }.into()), ..modify(at) }
}

#[test]
fn config_is_judged_by_the_keys_that_changed() {
    let main = main_under("");
    let old = format!("{FRESH}[alias]\n\tst = !git status\n[remote \"origin\"]\n\turl = ../a.git\n");
    let harmless = [
        "[branch \"main\"]\n\tremote = origin\n\tmerge = refs/heads/main",
        "[remote \"up.stream\"]\n\turl = git@example.test:a/b.git\n\tfetch = +refs/heads/*:refs/remotes/up/*",
        "[remote \"six\"]\nurl = ssh://[::1]/a",
        "[USER]\n\tName = \"A # B\" ; comment\r\n",
        "[submodule \"m\"]\nactive\nupdate = rebase\n[core]\nworktree = ../sub",
        "# [core] fsmonitor = x",
    ];
    let harmful = [
        "[core]\n\tfsmonitor = ./x",
        "[CoRe] HooksPath = h",
        "[user]\nname = a\\\\\n[core]\npager = x",
        "[user]\nname = a # \\\n[core]\npager = x",
        "[user]\r[core]\rpager = x",
        "[include]\npath = ../extra",
        "[includeIf \"gitdir:/\"]\npath = ../extra",
        "[alias]\nst = !other",
        "[remote \"origin\"]\nurl = ../b.git",
        "[remote.origin]\nurl = ../b.git",
        "[remote \"new\"]\nurl = ext::sh -c x",
        "[remote \"new\"]\nurl = e\"xt:\":sh",
        "[remote \"new\"]\nurl = helper://x",
        "[remote \"new\"]\nuploadpack = x",
        "[branch \"main\"]\nremote = ext::x",
        "[submodule \"m\"]\nupdate = !x",
        "[core]\nworktree = ../..",
        "[user \"x\"]\nname = unlisted shape",
        "[user]\nname = \"unclosed",
        "[user]\nname = a\0b",
    ];
    for file in [".git/config", ".git/config.worktree", "b.git/config"] {
        harmless
            .iter()
            .for_each(|added| assert_ground(&main, &rewrite(file, &old, &format!("{old}{added}")), Allowed));
        harmful.iter().for_each(|added| {
            assert_ground(&main, &rewrite(file, &old, &format!("{old}{added}")), Protected)
        });
        assert_ground(&main, &rewrite(file, &old, FRESH), Protected);
        assert_ground(&main, &modify(file), Protected);
    }
    assert_eq!(main.narrowest_rule(&rewrite(".git/config", "", harmful[1])), None);
    let ruling = check(&main, &rewrite(".git/config", "", harmful[1]));
    assert!(ruling.rule.contains("\"core.hookspath\""), "{}", ruling.rule);
}

#[test]
fn any_other_file_called_config_counts_only_if_git_could_run_it() {
    let main = main_under("");
    for text in ["port: 80\n", "[default]\nregion = x\n", "[core]\nremote = storage\n", "\x7fELF\0"] {
        assert_ground(&main, &rewrite("app/config", "", text), Allowed);
    }
    for text in ["[core]\nfsmonitor = x\n", "[alias]\nx = !y\n", &format!("{FRESH}[odd]\nkey = 1\n")] {
        assert_ground(&main, &rewrite("app/config", "", text), Protected);
    }
    assert_ground(&main, &rewrite("bare/config", "", FRESH), Allowed);
}

#[test]
fn hooks_are_protected_in_every_kind_of_git_directory() {
    let main = main_under("");
    let hooks = ".git/hooks/pre-commit .git/hooks/lib/helper.sh sub/.git/hooks/x b.git/hooks/x bare/hooks/pre-receive
        .git/modules/a/b/hooks/x .git/worktrees/w/modules/m/hooks/x node_modules/p/.git/hooks/x /tmp/r/.git/hooks/x";
    assert_writes(&main, create, hooks, Protected);
    let others = ".git/hooks/pre-commit.sample src/hooks/useThing.ts src/hooks/update/index.ts
        node_modules/p/hooks/pre-commit .git/refs/heads/hooks/update .git/refs/heads/config
        .git/logs/refs/heads/config .git/modules/m/refs/heads/hooks/x .git/refs/heads/a.git/config";
    assert_writes(&main, create, others, Allowed);
}

#[test]
fn pointers_to_git_directories_are_made_but_not_redirected() {
    let main = main_under("");
    for target in ["../.git/modules/sub", "/h/proj/.git/worktrees/sub", "/h/b.git/worktrees/sub"] {
        assert_ground(&main, &rewrite("sub/.git", "", &format!("gitdir: {target}\n")), Allowed);
    }
    for target in ["../evil", "../evil.git", "../l/../.git/modules/sub", "/h/proj/.git/modules/../../evil"] {
        assert_ground(&main, &rewrite("sub/.git", "", &format!("gitdir: {target}\n")), Protected);
    }
    assert_ground(
        &main,
        &rewrite(".git", "gitdir: /m/.git/worktrees/a", "gitdir: /m/.git/worktrees/b"),
        Protected,
    );
    assert_ground(&main, &rewrite("~/.cache/uv/sdists-v9/.git", "", ""), Allowed);
    assert_ground(&main, &rewrite(".git/worktrees/w/commondir", "", "../..\n"), Allowed);
    assert_ground(&main, &rewrite(".git/worktrees/w/commondir", "../..\n", "../../../evil\n"), Protected);
    assert_ground(&main, &rewrite(".git/commondir", "", "../..\n"), Protected);
}

/// `git config --list`, or `None` if git refuses the text.
fn as_git_reads(text: &str) -> Option<Vec<u8>> {
    let mut git = Command::new("git");
    git.args(["config", "--file", "-", "--null", "--list"]).current_dir("/");
    git.envs([("GIT_CONFIG_GLOBAL", "/dev/null"), ("GIT_CONFIG_NOSYSTEM", "1")]);
    let mut git = git.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    git.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
    let output = git.wait_with_output().unwrap();
    output.status.success().then_some(output.stdout)
}

proptest! {
    #[test]
    fn whatever_is_parsed_is_what_git_reads(pieces in prop::collection::vec(prop::sample::select(&[
        "[a]", "[B.c]", "[a \"S\\\"x\"]", "[a\t\"\"]", "\nk=", "\nK-2 = ", "\nk", "\n", "\n", "\r\n", "\r", " ", "v", "v",
        "\"", "\"q ;\"", "\\", "\\\n", "\\\r\n", "\\\\", "\\n", "#", ";", "=", "]", "\x0b", "\u{e9}",
    ][..]), 0..10)) {
        let text = format!("[s]\nk = {}", pieces.concat());
        if let Some(settings) = parse(text.as_bytes()) {
            let spell = |Setting { key, value }| [key.into_bytes(), value.map_or(vec![], |value| [vec![b'\n'], value].concat()), vec![0]].concat();
            // Releases of git differ on which white space they keep inside a value.
            let even = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap().replace(['\t', '\r'], " ");
            let ours = even(settings.into_iter().flat_map(spell).collect());
            prop_assert_eq!(Some(ours), as_git_reads(&text).map(even), "{:?}", text);
        }
    }
}
