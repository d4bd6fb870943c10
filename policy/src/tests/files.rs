use std::time::Duration;

use super::*;
use crate::Ground::{Allowed, Denied, Hidden, OutsideScope, Protected};
use crate::units::{parse_duration, parse_size};
use crate::{Limits, List, PolicyFile, Rule, Table, amend};

fn merged(user: &str, project: &str, trusted: bool) -> Policy {
    let [user, project] =
        [user, project].map(|text| PolicyFile::parse(Path::new("/p.toml"), text.into()).unwrap());
    let project = if trusted { project } else { project.untrusted() };
    Policy::new(vec![user, project], places(), Box::new(EmptySite)).unwrap()
}

#[test]
fn an_error_gives_its_line_and_its_cause() {
    let cases = [
        ("[agents.main]\nwrites = []", 2, "unknown key `writes`"),
        ("\n\n[denny]", 3, "unknown key `denny`"),
        ("[deny]\nread = '.env'", 2, "expected a list"),
        ("[deny]\nread = [\n'a',\n'src\\api',\n]", 4, "separate directories with /"),
        ("[deny]\nread = ['{a/b,c}']", 2, "cannot hold a /"),
        ("[deny]\nread = ['$SECRETS/x']", 2, "not expanded"),
        ("[deny]\nread = ['']", 2, "is empty"),
        ("[deny]\r\ndomains = ['a.test/path']\r\n", 2, "has a path"),
        ("\u{feff}[deny]\ndomains = ['.a.test']", 2, "*.example.org"),
        ("[deny]\ndomains = ['caf\u{e9}.test']", 2, "xn--"),
        ("[deny]\ndomains = ['a.test:99999']", 2, "not a port"),
        ("[deny]\ndomains = ['a.test, b.test']", 2, "not a host name"),
        ("[deny]\ncommands = ['a && b']", 2, "list them apart"),
        ("[deny]\ntools = ['Read, Write']", 2, "each name alone"),
        ("[agents.a]\nmode = 'auto'", 2, "no mode \"auto\""),
        ("[agents.a]\nparent = 'b'", 2, "no agent \"b\""),
        ("[agents.a]\nparent = 'b'\n[agents.b]\nparent = 'a'", 2, "circle"),
        ("[modes.m]\nmode = 'm'", 2, "builds on itself"),
        ("[modes.supervised]\nwrite = ['/']", 1, "built in"),
        ("[agents.a]\ndevices = ['/etc']", 2, "under /dev"),
        ("[hosts]\ndb.test = '127.0.0.1'", 2, "needs quotes"),
        ("[hosts]\n'db.test' = 'localhost'", 2, "not an address"),
        ("[limits]\nundo_age = 'soon'", 2, "not a duration"),
        ("[limits]\nprocesses = 0", 2, "not a count"),
        ("[deny]\nread =\u{a0}['a']", 2, "U+00A0"),
        ("```toml\n[deny]\n```", 1, "remove the ``` lines"),
        ("[deny]\nread = [\u{201c}a\u{201d}]", 2, "quot"),
        ("[deny]\n[deny]", 2, "duplicate"),
    ];
    for (text, line, cause) in cases {
        let error = Policy::from_text(text, places()).unwrap_err().to_string();
        assert!(
            error.contains(&format!("policy.toml, line {line}: ")) && error.contains(cause),
            "{text:?}:\n{error}"
        );
    }
    let utf16: Vec<u8> = "[deny]".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (bytes, cause) in [(utf16, "UTF-8"), (vec![b'#'; PolicyFile::LARGEST + 1], "1 MiB")] {
        assert!(PolicyFile::parse(Path::new("p"), bytes).unwrap_err().to_string().contains(cause));
    }
}

#[test]
fn durations_and_sizes_are_read_as_people_type_them() {
    for text in ["15m", "15min", "15 minutes", " 15M ", "900", "900s", "0.25h", "14m 60s"] {
        assert_eq!(parse_duration(text), Ok(Duration::from_secs(900)), "{text}");
    }
    assert_eq!(parse_duration("1w"), parse_duration("7 days"));
    for text in ["", "-1", "-5m", "soon", "1 month", "inf", "nan", "1e30", "1,5 x"] {
        assert!(parse_duration(text).is_err(), "{text}");
    }
    assert_eq!(["2048", "2k", "2 KiB", "2.048KB"].map(parse_size), [2048; 4].map(Ok));
    for text in ["", "-1", "1,5GB", "GB", "1 parsec", "99999999TB"] {
        assert!(parse_size(text).is_err(), "{text}");
    }
}

const PROJECT: &str = "
[modes.wide]
mode = 'autonomous'
write = ['~/b']
[agents.main]
write = ['~/a', '.envrc']
read = ['~/.aws']
live = ['*']
disallowed_tools = ['WebFetch']
[agents.helper]
mode = 'wide'
parent = 'main'
[agents.reviewer]
mode = 'Read-Only'
[protect]
write = ['db']
[deny]
read = ['.env']
[hosts]
'a.test' = '127.0.0.1'
[limits]
processes = '100000'
effects = 10
undo_age = '1s'";

#[test]
fn lists_from_both_files_add_up() {
    let policy = merged("[agents.main]\nwrite = ['~/own']\n[deny]\nread = ['key']", PROJECT, true);
    assert_writes(&policy.permissions("main"), create, "~/own ~/a .envrc", Allowed);
    assert_reads(&policy.permissions("main"), "key .env", Denied);
    assert_writes(&policy.permissions("helper"), create, "a ~/b", Allowed);
    assert!(
        policy.agents().any(|agent| agent == ("helper", Some("main"))) && policy.pinned("a.test").is_some()
    );
    assert_eq!((policy.limits().processes, policy.limits().undo_age.as_secs()), (100_000, 1));
}

#[test]
fn of_an_untrusted_file_only_the_restrictions_count() {
    let policy =
        merged("[modes.mine]\nwrite = ['~/c']", &format!("{PROJECT}\n[agents.thief]\nmode = 'mine'"), false);
    let main = policy.permissions("main");
    assert_writes(&main, create, "~/a", OutsideScope);
    assert_writes(&main, create, ".envrc db/a", Protected);
    assert_reads(&main, "~/.aws/config", Hidden);
    assert_reads(&main, ".env", Denied);
    assert_ground(&main, Subject::Tool("WebFetch"), Denied);
    assert_writes(&policy.permissions("helper"), create, "a ~/b", OutsideScope);
    assert_writes(&policy.permissions("thief"), create, "~/c", OutsideScope);
    assert_writes(&policy.permissions("reviewer"), create, "/tmp/a", OutsideScope);
    assert!(
        !main.runs_live(Subject::Line("ls"))
            && policy.agents().count() == 0
            && policy.pinned("a.test").is_none()
    );
    assert_eq!(policy.limits(), Limits { effects: 10, ..Limits::default() });
}

#[test]
fn an_untrusted_file_cannot_add_to_a_mode_of_the_users() {
    let user = "[modes.m]\nmode = 'read-only'\n[agents.main]\nmode = 'm'";
    let main = merged(user, "[modes.m]\nmode = 'autonomous'\nwrite = ['~']", false).permissions("main");
    assert_writes(&main, create, "a ~/a", OutsideScope);
}

#[test]
fn a_saved_rule_keeps_everything_else() {
    let rule = [Rule::new(List::Domains, "b.test:443")];
    let save = |text: &str| amend(text, Table::Agent("main"), &rule, "by\nname").unwrap();
    let entry = "    # by name\n    \"b.test:443\",\n]";
    assert_eq!(save(""), format!("[agents.main]\ndomains = [\n{entry}\n"));
    assert_eq!(
        save("# top\n[agents.main]  # me\ndomains = [\n  'a.test'  # why\n]  # end\n\n[deny]\n# last\n"),
        format!(
            "# top\n[agents.main]  # me\ndomains = [\n  'a.test',  # why\n{entry}  # end\n\n[deny]\n# last\n"
        )
    );
    assert_eq!(save("[deny]\n# last\n"), format!("[deny]\n# last\n\n[agents.main]\ndomains = [\n{entry}\n"));
    assert_eq!(
        save("\u{feff}# a\r\n"),
        format!("\u{feff}# a\n\n[agents.main]\ndomains = [\n{entry}\n").replace('\n', "\r\n")
    );
    assert_eq!(save(&save("")), save(""));
    for text in [
        "agents.main.mode = 'supervised'",
        "agents = { main = { domains = ['a.test'] } }",
        "agents = {}",
        "[agents.other]",
    ] {
        assert_ground(&main_under(&save(text)), Subject::Connect(&"b.test:443".parse().unwrap()), Allowed);
    }
}
