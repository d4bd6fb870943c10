use super::*;
use crate::Ground::{Allowed, Denied, Hidden, OutsideScope, Protected};
use crate::{Decision, Imported, List, Rule};

const TEAM: &str = "
[agents.lead]
write = ['src', 'CLAUDE.md', '.claude/agents']
domains = ['a.test']
read = ['~/.aws']
disallowed_tools = ['WebFetch']
[agents.worker]
write = ['src/api', 'docs', 'CLAUDE.md', '.claude/agents']
domains = ['a.test', 'b.test']
read = ['~/.kube']
[protect]
write = ['src/api/schema']
commands = ['git push *']
[deny]
write = ['secrets']";

fn worker() -> Permissions {
    let policy = policy(TEAM);
    let lead = policy.permissions("lead");
    policy.permissions("worker").with_reads_of(&lead).within(lead)
}

fn granted(list: List, pattern: &str, by_person: bool) -> Permissions {
    worker().with_grant(&[Rule::new(list, pattern)], &["**/skip".into()], by_person, "granted").unwrap()
}

#[test]
fn a_child_has_the_intersection_with_its_parent() {
    let worker = worker();
    assert_writes(&worker, create, "src/api/a /tmp/new", Allowed);
    assert_writes(&worker, create, "docs/a src/db/a", OutsideScope);
    assert_writes(&worker, create, "CLAUDE.md .claude/agents/a.md src/api/AGENTS.md", Protected);
    assert_reads(&worker, "~/.aws/config", Allowed);
    assert_reads(&worker, "~/.kube/config", Hidden);
    assert_ground(&worker, Subject::Connect(&"b.test:443".parse().unwrap()), OutsideScope);
    assert_ground(&worker, Subject::Tool("WebFetch"), Denied);
    let covers = |list, pattern| worker.covers(&Rule::new(list, pattern));
    assert!(covers(List::Write, "src/api/*/x") && covers(List::Domains, "a.test:443"));
    assert!(
        !covers(List::Write, "docs") && !covers(List::Write, "src/*") && !covers(List::Domains, "*.a.test")
    );
}

#[test]
fn a_lease_replaces_the_write_scope_and_lifts_nothing() {
    let leased = main_under("").with_write_scope(&["src".into(), ".envrc".into()]).unwrap();
    assert_writes(&leased, create, "src/a /tmp/new", Allowed);
    assert_writes(&leased, create, "docs/a", OutsideScope);
    assert_writes(&leased, create, ".envrc", Protected);
}

#[test]
fn a_grant_lifts_a_protection_only_if_a_person_names_it() {
    for by_person in [false, true] {
        let wide = granted(List::Write, ".", by_person);
        assert_writes(&wide, create, "docs/a", Allowed);
        assert_writes(&wide, create, "docs/skip/a", OutsideScope);
        assert_writes(&wide, create, ".envrc src/api/schema/a", Protected);
        assert_writes(&granted(List::Write, "secrets", by_person), create, "secrets/a", Denied);

        let expected = if by_person { Allowed } else { Protected };
        assert_writes(&granted(List::Write, ".envrc", by_person), create, ".envrc", expected);
        assert_writes(
            &granted(List::Write, "src/api/schema/a", by_person),
            create,
            "src/api/schema/a",
            expected,
        );
        let push = granted(List::Commands, "git push origin main", by_person);
        assert_ground(&push, Subject::Line("git push origin main"), expected);
        assert_ground(&push, Subject::Line("git push origin main --force"), Protected);
    }
    let missing_parent = granted(List::Write, "~/new/deep/file", false);
    assert_writes(&missing_parent, mkdir, "~/new ~/new/deep", Allowed);
    assert_writes(&missing_parent, create, "~/new/other", OutsideScope);
}

#[test]
fn imported_rules_only_restrict() {
    let import = |decision, pattern| Imported {
        decision,
        rule: Rule::new(List::Write, pattern),
        source: "theirs".into(),
    };
    let rules =
        [import(Decision::Deny, "a"), import(Decision::Escalate, "b"), import(Decision::Allow, "~/c")];
    let main = policy("").with_imported(&rules).unwrap().permissions("main");
    for (at, expected) in [("a", Denied), ("b", Protected), ("~/c", OutsideScope)] {
        assert_ground(&main, &create(at), expected);
    }
    assert_eq!(&*check(&main, &create("a")).rule, "theirs");
}
