use super::*;
use crate::Ground::{Allowed, Denied, OutsideScope, Protected};
use crate::effect::FileType::{Directory, File};
use crate::effect::Hop;

#[test]
fn each_mode_writes_what_it_says() {
    let policy = policy("[agents.reader]\nmode = 'read-only'");
    let caches =
        "~/.cargo/registry/x ~/.cargo/.package-cache-mutate ~/.cache/uv/x ~/go/pkg/mod/x ~/.m2/repository/x";
    let others = "~/proj-old/x ~/x /etc/x /tmp ~/.cache/other/x ~/.local/share/pnpm/pnpm ~/go/bin/x";
    for (agent, in_workspace, in_temp) in [
        ("main", Allowed, Allowed),
        ("anyone", OutsideScope, Allowed),
        ("reader", OutsideScope, OutsideScope),
    ] {
        let permissions = policy.permissions(agent);
        assert_writes(
            &permissions,
            create,
            "a src/b Makefile package.json .gitmodules .git/index",
            in_workspace,
        );
        assert_writes(&permissions, create, caches, in_workspace);
        assert_writes(&permissions, create, "/tmp/new /tmp/new/deep", in_temp);
        assert_writes(&permissions, create, others, OutsideScope);
    }
}

#[test]
fn a_users_mode_adds_to_the_one_it_builds_on() {
    let text = "[modes.docs]\nwrite = ['docs']\n[modes.wiki]\nmode = 'docs'\nwrite = ['wiki']\n\
                [agents.a]\nmode = 'wiki'\nwrite = ['notes']";
    let agent = policy(text).permissions("a");
    assert_writes(&agent, create, "docs/a wiki/a notes/a /tmp/a", Allowed);
    assert_writes(&agent, create, "src/a", OutsideScope);
    assert_eq!(&*check(&agent, &create("docs/a")).rule, "[modes.docs] write = [\"docs\"]");
}

#[test]
fn missing_parents_of_a_scope_may_be_made_and_no_more() {
    assert_writes(&main_under(""), mkdir, "~/.cache ~/.local ~/.local/share ~/.cargo", Allowed);
    assert_writes(&main_under(""), create, "~/.cache ~/.cargo", OutsideScope);
    assert_writes(&main_under(""), mkdir, "~/other ~/.cache/other", OutsideScope);
    assert_writes(&main_under(""), delete, "~/.cache", OutsideScope);
}

#[test]
fn a_home_or_workspace_beneath_a_temporary_directory_is_no_part_of_it() {
    let places = Places { home: "/tmp/h".into(), workspace: "/tmp/w".into(), ..places() };
    let worker = Policy::from_text("", places).unwrap().permissions("worker");
    assert_writes(&worker, create, "/tmp/h/x /tmp/w/x", OutsideScope);
    assert_writes(&worker, create, "/tmp/w2/x", Allowed);
}

#[test]
fn globs_go_by_component() {
    let rules = "['src/*.rs', 'a/**/b', 'v?/{x,y}/[0-9]', 'app/[id]', '../shared/', './out/**', '~/notes']";
    let agent = policy(&format!("[agents.a]\nwrite = {rules}")).permissions("a");
    let named = "src/a.rs src/.rs a/b a/x/y/b/c v1/y/7 app/[id]/page ~/shared/f out out/f ~/notes/a/b";
    assert_writes(&agent, create, named, Allowed);
    assert_writes(&agent, create, "src/x/a.rs src/a.rs2 a/bb v12/y/7 v1/z/7 outer ~/notes2", OutsideScope);
}

#[test]
fn deny_beats_protect_beats_allow() {
    let main = main_under(
        "[agents.main]\nwrite = ['db/a', 'db/b']\n[protect]\nwrite = ['db']\n[deny]\nwrite = ['db/b']",
    );
    assert_writes(&main, create, "db/a", Protected);
    assert_writes(&main, create, "db/b", Denied);
    assert_eq!(main.narrowest_rule(&create("db/a")), None);
    assert_eq!(verdict(&main, &[create("x"), create("db/a"), create("/etc/x")]), Decision::Escalate);
    assert_eq!(verdict(&main, &[create("db/b"), create("db/a")]), Decision::Deny);
}

#[test]
fn files_that_run_code_later_are_protected_even_within_a_wide_scope() {
    let wide = main_under("[agents.main]\nwrite = ['/']");
    let protected = ".github/workflows/ci.yml .vscode/tasks.json .envrc sub/.envrc .claude/settings.json
        .claude/agents/a.md .codex/config.toml .gemini/settings.json .mcp.json previewexec.toml .husky/pre-commit
        .claude/worktrees/w/.claude/settings.json ~/.bashrc ~/.zshrc ~/.gitconfig ~/.cargo/bin/cargo
        ~/.cargo/config.toml ~/.local/bin/x ~/.ssh/config ~/.ssh/authorized_keys ~/.aws/config
        ~/.claude/settings.json ~/.config/previewexec/policy.toml";
    for write in [create, modify] {
        assert_writes(&wide, write, protected, Protected);
    }
    let ordinary = ".github/CODEOWNERS .vscode/extensions.json node_modules/p/.github/workflows/ci.yml
        node_modules/p/.envrc .venv/bin/activate .venv/lib/site-packages/p/.claude/x .claude/worktrees/w/src/a
        /tmp/clone/.github/workflows/ci.yml AGENTS.md envrc";
    assert_writes(&wide, create, ordinary, Allowed);
    assert_writes(&wide, create, "~/.local/state/previewexec/trust/x", Denied);
    assert_ground(&wide, &rename("~/.local/state", "~/elsewhere", Directory), Denied);
}

#[test]
fn a_workspace_inside_a_package_keeps_its_protections() {
    let places = Places { workspace: "/h/node_modules/p".into(), ..places() };
    let main = Policy::from_text("", places).unwrap().permissions("main");
    assert_writes(&main, create, "~/node_modules/p/.envrc", Protected);
}

#[test]
fn removing_a_nested_project_is_free_and_removing_the_workspaces_own_guards_is_not() {
    let main = main_under("");
    assert_writes(&main, delete, "clone/.envrc clone/.git/hooks/pre-commit clone/.git/config", Allowed);
    assert_writes(&main, delete, ".claude/settings.json .git/hooks/pre-commit previewexec.toml", Protected);
}

#[test]
fn a_protected_name_cannot_be_reached_by_renaming_or_linking() {
    let main = main_under("[protect]\nwrite = ['db/*/schema.sql']");
    assert_ground(&main, &rename("t", ".envrc", File), Protected);
    assert_ground(&main, &rename(".envrc", "t", File), Protected);
    for parent in [".claude", ".github", ".vscode", "sub/.git", ".git/hooks", ".git/modules/m", "db", "db/v1"]
    {
        assert_ground(&main, &rename("other", parent, Directory), Protected);
        assert_ground(&main, &link(parent, "other", Directory), Protected);
    }
    for parent in [".claude", ".github", ".git", "db", "db/v1"] {
        assert_ground(&main, &rename(parent, "other", Directory), Protected);
    }
    assert_ground(&main, &rename("src", "lib", Directory), Allowed);

    let via = vec![Hop { link: path("sub/.claude"), target: "../conf".into() }];
    assert_ground(&main, &Write { via, ..create("conf/settings.json") }, Protected);
}

#[test]
fn a_nested_project_moves_whole_but_its_parts_do_not_move_into_place() {
    let main = main_under("");
    for part in [
        ".envrc",
        ".git/hooks/pre-commit",
        ".git/config",
        ".git/worktrees/w/commondir",
        ".github/workflows/ci.yml",
    ] {
        assert_ground(&main, &rename(&format!("a/{part}"), &format!("b/{part}"), File), Allowed);
        assert_ground(&main, &rename(&format!("a/{part}"), part, File), Protected);
        assert_ground(&main, &rename(&format!("/tmp/a/{part}"), &format!("b/{part}"), File), Protected);
    }
    assert_ground(&main, &rename("node_modules/a/.envrc", "b/.envrc", File), Protected);
    assert_ground(&main, &rename("a/hooks/pre-commit", "a/.git/hooks/pre-commit", File), Protected);
}

#[test]
fn only_a_rule_that_names_a_protected_path_lifts_the_default() {
    let main = main_under(
        "[agents.main]\nwrite = ['.github/workflows/', '.vscode/**', '.claude/skills/*.md', '**']",
    );
    assert_writes(&main, create, ".github/workflows/ci.yml .claude/skills/a.md", Allowed);
    assert_writes(&main, create, ".vscode/tasks.json .claude/settings.json .envrc", Protected);
    assert_eq!(main.remedy(&create(".envrc")).unwrap(), "write = [\".envrc\"] under [agents.main]");
}

#[test]
fn a_new_link_stays_in_scope_or_leads_to_a_toolchain() {
    let main = main_under("[protect]\nwrite = ['**/*.lock']");
    for (target, kind) in
        [("src", Directory), ("/usr/bin/python3.13", File), ("~/.cache/uv/x", Directory), ("/dev/null", File)]
    {
        assert_ground(&main, &link("l", target, kind), Allowed);
    }
    for (target, kind) in
        [("/etc", Directory), ("/usr/lib", Directory), ("~/script", File), ("/tmp", Directory)]
    {
        assert_ground(&main, &link("l", target, kind), OutsideScope);
        assert_eq!(main.narrowest_rule(&link("l", target, kind)), None);
    }
    assert_ground(&main, &link("~/.cache/pip", "~/.cargo/bin/cargo", File), Protected);
}

#[test]
fn downloaded_sources_are_unpacked_and_removed_but_not_edited() {
    let main = main_under("");
    let source = "~/.cargo/registry/src/index/serde-1/src/lib.rs ~/go/pkg/mod/example.com/m@v1/a.go";
    assert_writes(&main, create, source, Allowed);
    assert_writes(&main, delete, source, Allowed);
    assert_writes(&main, modify, source, Protected);
    assert_writes(&main, modify, "~/.cargo/.global-cache ~/.cargo/registry/index/i/config.json", Allowed);
    assert!(
        main.policy().is_cache(&path("~/.cargo/.global-cache")) && !main.policy().is_cache(&path("target/x"))
    );
}

#[test]
fn what_may_not_be_read_is_not_overwritten_or_given_another_name() {
    let main = main_under("[agents.main]\nwrite = ['~']\n[deny]\nread = ['**/.env', 'keys/*.pem']");
    assert_writes(&main, modify, ".env ~/.netrc", Protected);
    assert_ground(&main, &rename(".env", "plain", File), Denied);
    assert_ground(&main, &rename("keys", "open", Directory), Denied);
    assert_ground(&main, &rename("~/.netrc", "plain", File), Denied);
    assert_ground(&main, &rename("a", "b", Directory), Allowed);
}
