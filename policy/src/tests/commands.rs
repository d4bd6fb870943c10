use std::ffi::OsString;

use super::*;
use crate::Ground::{Allowed, Denied, Protected};
use crate::shell::{argv_only_reads, line_only_reads, simple_commands};

fn argv(words: &str) -> Vec<OsString> {
    words.split(' ').map(Into::into).collect()
}

#[test]
fn a_pattern_is_tested_on_every_simple_command() {
    let main =
        main_under("[protect]\ncommands = ['git push *']\n[deny]\ncommands = ['npm  publish:*', 'rm -rf /']");
    let pushes = [
        "git push",
        "ls && X=1 git 'pu'sh \"origin\" main >log",
        "/usr/bin/git -C sub -c a.b=c push",
        "true | (cd x; { git push; })",
        "for r in a b; do if true; then git push $r; fi; done",
        "echo \"$(git push)\"",
        "echo `git push`",
        "echo ${x:-$(git push)}",
        "cat <(git push)",
        "cat <<E\n$(git push)\nE",
        "f() { git push; }",
        "case x in x) git push ;; esac",
        "[[ -n $(git push) ]]",
        "\\git pu\\sh",
    ];
    pushes.iter().for_each(|line| assert_ground(&main, Subject::Line(line), Protected));
    let others = [
        "git pushy",
        "echo git push",
        "echo '$(git push)'",
        "cat <<'E'\n$(git push)\nE",
        "# git push",
        "rm -rf /tmp/x",
        "",
    ];
    others.iter().for_each(|line| assert_ground(&main, Subject::Line(line), Allowed));
    assert_ground(&main, Subject::Line("git push; npm publish"), Denied);
}

#[test]
fn a_program_is_known_by_its_file_as_well_as_by_what_it_calls_itself() {
    let main = main_under("[protect]\ncommands = ['git push *']");
    let exec = |path, argv, needs_privilege| {
        check(&main, Subject::Exec { path: Path::new(path), argv, needs_privilege })
    };
    let (disguised, sudo) = (argv("other push"), argv("sudo true"));
    assert_eq!(exec("/usr/bin/git", &disguised, false).ground, Protected);
    assert_eq!(exec("/usr/bin/other", &disguised, false).ground, Allowed);
    assert_eq!(&*exec("/usr/bin/sudo", &sudo, true).rule, "cannot be previewed: needs privilege");
}

#[test]
fn the_live_list_names_commands() {
    let main = main_under("[agents.main]\nlive = ['npm run dev *']");
    assert!(
        main.runs_live(Subject::Line("cd web && npm run dev"))
            && main.runs_live(Subject::Argv(&argv("npm run dev -- -p")))
    );
    assert!(
        !main.runs_live(Subject::Line("npm run develop")) && !main_under("").runs_live(Subject::Line("ls"))
    );
    assert!(main_under("[agents.main]\nlive = ['*']").runs_live(Subject::Line("not ( shell")));
}

#[test]
fn tools_are_allowed_unless_a_list_says_otherwise() {
    let policy = policy(
        "[agents.a]\ndisallowed_tools = ['Web*']\n[agents.b]\ntools = ['Read']\n[protect]\ntools = ['Deploy']",
    );
    for (agent, tool, expected) in [
        ("a", "Write", Allowed),
        ("a", "WebFetch", Denied),
        ("b", "Read", Allowed),
        ("b", "Write", Denied),
        ("main", "Deploy", Protected),
    ] {
        assert_ground(&policy.permissions(agent), Subject::Tool(tool), expected);
    }
}

#[test]
fn the_fast_route_takes_lines_that_only_read() {
    let lines = [
        "ls -la",
        "cd src && rg -n 'fn (a|b)' *.rs 2>/dev/null | sort -u | head -n 5",
        "cat a 2>&1; echo \"$HOME\" ~ $(pwd) || true",
        "git -C sub --no-pager log --oneline -5",
        "git status --short && git diff HEAD~1 -- src",
        "git branch -a",
        "find . -name '*.rs' -newer x | wc -l",
        "sed -n '10,20p' f",
        "sed 's/a/b/g; /^#/d' f",
        "awk -F: '{print $1}' f",
        "LC_ALL=C sort f | uniq -c",
        "tac log | head",
        "for f in *; do wc -l \"$f\"; done",
        "grep -E \"(a|b){2}\" f < input",
        "bash -c 'ls | wc -l'",
    ];
    lines.iter().for_each(|line| assert!(line_only_reads(line), "{line}"));
    assert!(argv_only_reads(&argv("/usr/bin/git status")) && argv_only_reads(&argv("echo >f")));
}

#[test]
fn the_fast_route_leaves_all_else() {
    let lines = "ls > f ;; ls >> f ;; ls &> f ;; ls >& f ;; ls 2>err ;; cat <> f ;; { ls; } > f ;; > f ;; ls | tee f
        ;; ls; touch f ;; echo $(touch f) ;; echo `touch f` ;; cat <(touch f) ;; ls & ;; ls() { touch f; }; ls
        ;; sort -o f g ;; sort -ro f g ;; sort --out=f g ;; sort $X f ;; sort {-o,f} g ;; uniq a b ;; uniq *
        ;; ls | tac ;; ls | tac -
        ;; find . -delete ;; find . -execdir x ;; find . -fprintf f x ;; sed -i s/a/b/ f ;; sed -n 'w f' g
        ;; sed s/a/b/w/f g ;; sed s/a/b/e f ;; sed -n -e p -e 'w f' g ;; awk '{print > \"f\"}' ;; awk -f p
        ;; rg --pre x a ;; fd -x rm ;; tree -o f ;; date -s now ;; env touch f ;; xargs rm ;; ./ls ;; $X
        ;; PATH=. ls ;; LD_PRELOAD=x ls ;; git commit ;; git branch new ;; git tag v1 ;; git stash
        ;; git diff --output=f ;; git -c core.pager=x log ;; git config a b ;; git remote update
        ;; cat < /dev/tcp/a.test/80 ;; echo $((a=1)) ;; echo ${a:=1} ;; bash -c 'touch f' ;; bash script ;; ls 'open";
    lines.split(";;").for_each(|line| assert!(!line_only_reads(line.trim()), "{line}"));
    assert!(!argv_only_reads(&[]) && !argv_only_reads(&argv("sort -o f")));
}

#[test]
fn everyday_scripts_are_within_the_parsers_bounds() {
    let message = "Fix f(x) and g(y), as they (mostly) don't agree [see (a)].\n".repeat(20);
    let commit = format!("git add -A && git commit -m \"$(cat <<'EOF'\n{message}\nEOF\n)\"");
    let commands = simple_commands(&commit).unwrap();
    assert_eq!(commands.iter().map(|command| &command.words[0]).collect::<Vec<_>>(), ["git", "cat", "git"]);

    let code = "for x in range(3): print(f(g(h([{'a': (1, (2, (3,)))}]))))\n".repeat(500);
    assert_eq!(simple_commands(&format!("python3 - <<'E'\n{code}E\n")).unwrap().len(), 1);
    assert_eq!(simple_commands(&format!("python3 -c \"{code}\"")).unwrap().len(), 1);
    assert_eq!(simple_commands(&"if a; then b; fi\n".repeat(100)).unwrap().len(), 200);
}

/// Without the bounds, each of these takes hours or overflows the stack.
#[test]
fn deep_nesting_is_refused() {
    let openers = [
        "(",
        "( ",
        "{ ",
        "$(",
        "$((",
        "\"$(",
        "${a:-",
        "$[",
        "<(",
        "if ",
        "while ",
        "! ",
        "[[ ( ",
        "f() { ",
        "$(')' ",
        "case a in a) ",
        "( case a in a) ",
        "{ echo }; ",
        "coproc ",
        "''@(",
    ];
    for opener in openers {
        for depth in [6, 7, 40, 2000] {
            for closer in ["", ")", " )", "; }", "}"] {
                let line = format!("{}a{}", opener.repeat(depth), closer.repeat(depth));
                let is_read = simple_commands(&line).is_ok();
                assert!(depth < 2000 || !is_read, "{opener:?}");
            }
        }
    }
}

/// The parser by itself panics on these, or never ends.
#[test]
fn lines_that_trip_the_parser_are_read_or_refused() {
    for line in ["99999999999<f", "cat <<'' ", "cat <<\"\" <<E", "echo $(cat <<  )"] {
        let commands = simple_commands(line).unwrap_or_default();
        assert!(commands.iter().all(|command| ["cat", "echo"].contains(&&*command.words[0])), "{line}");
    }
    let huge = "~99999999999999999999999/''";
    assert_eq!(simple_commands(&format!("ls {huge}")).unwrap()[0].words[1], huge.trim_end_matches('\''));
}
