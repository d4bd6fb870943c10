//! Properties of the parsers and matchers over generated input. `PROPTEST_CASES` sets how much.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::defaults::credentials::redact;
use crate::effect::Destination;
use crate::harness::{NativeRules, ToolCall, claude, codex, gemini};
use crate::host::normalize_name;
use crate::rules::quoted;
use crate::shell::{line_only_reads, quote, simple_commands};
use crate::units::{parse_duration, parse_size};
use crate::{BadValue, List, Rule, RuleSet, Table, amend};

fn made_of(pieces: &'static [&'static str], most: usize) -> impl Strategy<Value = String> {
    let piece =
        prop_oneof![12 => select(pieces).prop_map(str::to_owned), 1 => any::<char>().prop_map(String::from)];
    vec(piece, 0..most).prop_map(|pieces| pieces.concat())
}

fn glob() -> impl Strategy<Value = String> {
    vec(select(&["a", "b", "ab", "*", "**", "a*", "*b", "?", "{a,ab}", "[ab]"][..]), 1..5)
        .prop_map(|parts| parts.join("/"))
}

fn relative_path() -> impl Strategy<Value = String> {
    vec(select(&["a", "b", "ab", "c"][..]), 1..6).prop_map(|names| names.join("/"))
}

fn set(list: List, pattern: &str) -> RuleSet {
    RuleSet::new([&Rule::new(list, pattern)], &places()).unwrap()
}

const SHELL: &[&str] = &[
    "ls",
    " ",
    " ",
    "a",
    "$",
    "$(",
    "${",
    "$((",
    "(",
    ")",
    "{",
    "}",
    "'",
    "\"",
    "`",
    "\\",
    "\n",
    ";",
    "&",
    "|",
    "<",
    ">",
    "<<",
    "<<-",
    "<<E\n",
    "\nE\n",
    "''",
    "@(",
    "$[",
    "\t",
    "E",
    "2",
    "99999999999",
    "#",
    "=",
    "~",
    "if ",
    "then ",
    "fi",
    "for ",
    "do ",
    "done",
    "case ",
    " in ",
    "[[",
    "]]",
    "\u{e9}",
    ":-",
    "+",
];
const RULE: &[&str] = &[
    "a", "/", "/", "*", "**", "..", ".", "~", "\\", "?", "[", "]", "{", "}", ",", "!", "-", ":", "://", "80",
    "::", "10.0", " ", "\0", "\u{e9}", "@",
];
const TOML: &[&str] = &[
    "[agents.main]\n",
    "[modes.m]\n",
    "[deny]\n",
    "[hosts]\n",
    "[limits]\n",
    "mode",
    "write",
    "parent",
    "memory",
    " = ",
    "[",
    "]",
    "{",
    "}",
    "'m'",
    "'a/*'",
    "\"",
    ",",
    "\n",
    "\r\n",
    "#",
    "1",
    ".",
    "\u{feff}",
    "\u{e9}",
    "\t",
];

const NATIVE: &[&str] = &[
    "Bash",
    "Read",
    "Edit",
    "WebFetch",
    "mcp__",
    "run_shell_command",
    "prefix_rule",
    "pattern",
    "decision",
    "'allow'",
    "domain:",
    "(",
    "(",
    ")",
    ")",
    "[",
    "]",
    "=",
    ",",
    "*",
    ":",
    "/",
    "../",
    "~",
    "\\",
    "\"",
    "'",
    "#",
    " ",
    "\n",
];

fn claude_rules(entries: &[(Decision, &str)]) -> NativeRules {
    let (mut rules, Places { home, workspace, .. }) = (NativeRules::default(), places());
    let anchors = claude::Anchors { home: &home, settings: &home, projects: &[workspace] };
    entries.iter().for_each(|(decision, text)| claude::add(&mut rules, *decision, text, anchors, text));
    rules
}

fn is_denied(rules: &NativeRules, subject: Subject<'_>) -> Result<bool, BadValue> {
    let call = ToolCall { names: &["Bash", gemini::SHELL_TOOL], input: &Default::default() };
    Ok(rules.judge(call, Some(subject), &places())?.is_some_and(|rule| rule.decision == Decision::Deny))
}

proptest! {
    #[test]
    fn nothing_after_a_denied_command_hides_it_from_a_harnesss_rule(rest in made_of(SHELL, 14)) {
        let rules = claude_rules(&[(Decision::Deny, "Bash(rm *)")]);
        prop_assert_eq!(is_denied(&rules, Subject::Line(&format!("env rm x\n{rest}"))), Ok(true));
    }

    #[test]
    fn no_other_entry_lifts_a_harnesss_denial(
        other in made_of(NATIVE, 8),
        decision in select(&[Decision::Allow, Decision::Escalate, Decision::Deny][..]),
    ) {
        let entries = claude::split_rules(&other).chain([&*other]).map(|entry| (decision, entry));
        let of_claude = claude_rules(&entries.chain([(Decision::Deny, "Bash(rm *)")]).collect::<Vec<_>>());

        let mut of_gemini = NativeRules::default();
        let lists = serde_json::json!({"allowed": [other], "core": [other], "exclude": [other, "ShellTool(rm)"]});
        gemini::add_settings(&mut of_gemini, &serde_json::from_value(lists).unwrap(), "f");

        let mut of_codex = NativeRules::default();
        let file = format!("prefix_rule(pattern = ['rm'], decision = 'forbidden')\n{other}");
        let of_codex = codex::add(&mut of_codex, &file, "f").ok().map(|()| of_codex);

        // A rule that cannot be read is an error, which blocks the call too.
        for rules in [of_claude, of_gemini].into_iter().chain(of_codex) {
            prop_assert_ne!(is_denied(&rules, Subject::Line("rm x")), Ok(false));
        }
    }

    #[test]
    fn a_codex_rule_is_read_whatever_its_strings_and_comments_hold(text in made_of(NATIVE, 8)) {
        let (why, comment) = (quoted(&text), text.replace(char::is_control, ""));
        let file = format!("# {comment}\nprefix_rule(justification = {why}, pattern = ['rm'], decision = 'forbidden')");
        let mut rules = NativeRules::default();
        codex::add(&mut rules, &file, "f").unwrap();
        prop_assert_eq!(["rm x", "ls"].map(|line| is_denied(&rules, Subject::Line(line))), [Ok(true), Ok(false)]);
    }


    #[test]
    fn paths_match_as_globset_matches_them_or_a_parent(glob in glob(), file in relative_path()) {
        let whole = |glob: &str| globset::GlobBuilder::new(glob).literal_separator(true).build().unwrap().compile_matcher();
        let mut rooted = format!("w/{glob}");
        while let Some(shorter) = rooted.strip_suffix("/**") {
            rooted = shorter.to_owned();
        }
        let reference = whole(&rooted);
        let expected = Path::new("w").join(&file).ancestors().any(|ancestor| reference.is_match(ancestor));
        prop_assert_eq!(set(List::Write, &glob).matches(&create(&file)), expected);
    }

    #[test]
    fn containment_is_never_claimed_wrongly(outer in glob(), inner in glob(), files in vec(relative_path(), 60)) {
        let (outer, inner) = (set(List::Write, &outer), set(List::Write, &inner));
        if outer.contains(&inner) {
            for file in files.iter().map(|file| create(file)) {
                prop_assert!(!inner.matches(&file) || outer.matches(&file), "{:?}", file.path);
            }
        }
    }

    #[test]
    fn a_saved_rule_allows_its_path_and_no_sibling(name in prop_oneof![made_of(RULE, 6).prop_map(String::into_bytes), any::<Vec<u8>>()]) {
        let mut name: Vec<u8> = name.into_iter().filter(|byte| !b"/\0".contains(byte)).collect();
        if [&b""[..], b".", b"..", b"a"].contains(&&name[..]) {
            name.push(b'x');
        }
        let agent = |text: &str| policy(text).permissions("worker");
        let write = Write::file(places().workspace.join(OsStr::from_bytes(&name)), None);
        let rule = agent("").narrowest_rule(&write).unwrap().absolute(&places()).unwrap().shortened(&places());
        let saved = agent(&amend("", Table::Agent("worker"), &[rule], "note").unwrap());
        assert_ground(&saved, &write, Ground::Allowed);
        assert_ground(&saved, &create("a"), Ground::OutsideScope);
    }

    #[test]
    fn a_named_command_matches_itself_alone(words in vec(made_of(SHELL, 4), 0..3)) {
        let argv: Vec<OsString> = ["tool".to_owned()].into_iter().chain(words).map(Into::into).collect();
        let rule = Rule::naming(Subject::Argv(&argv)).unwrap();
        let longer = [&argv[..], &["more".into()]].concat();
        let named = set(List::Commands, &rule.pattern);
        prop_assert!(named.matches(Subject::Argv(&argv)) && !named.matches(Subject::Argv(&longer)), "{}", rule);
    }

    #[test]
    fn any_pattern_is_refused_or_means_the_same_spelled_absolutely(text in made_of(RULE, 8), list in select(&List::ALL[..])) {
        let rule = Rule::new(list, text);
        if let Ok(absolute) = rule.absolute(&places()) {
            let (given, absolute) = (set(list, &rule.pattern), set(list, &absolute.pattern));
            for file in ["a", "a/a", "~/a", "/a", "a-"].map(create) {
                prop_assert_eq!(given.matches(&file), absolute.matches(&file));
            }
        }
    }

    #[test]
    fn any_file_is_refused_by_name_or_can_be_added_to(text in made_of(TOML, 12)) {
        match Policy::from_text(&text, places()) {
            Err(error) => prop_assert!(error.to_string().contains("policy.toml")),
            Ok(_) => {
                let amended = amend(&text, Table::Deny, &[Rule::new(List::Write, "x")], "note").unwrap();
                assert_ground(&main_under(&amended), &create("x"), Ground::Denied);
            }
        }
    }

    #[test]
    fn a_line_that_only_reads_has_no_other_command(line in made_of(SHELL, 14)) {
        let commands = simple_commands(&line);
        if line_only_reads(&line) {
            let is_reader = |words: &[String]| words.first().is_none_or(|program| ["ls", ":", "["].contains(&&**program));
            prop_assert!(commands.unwrap().iter().all(|command| !command.writes_file && is_reader(&command.words)));
        }
    }

    #[test]
    fn quoted_words_are_read_back(words in vec(made_of(SHELL, 3), 1..4)) {
        let line = format!("tool {}", words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" "));
        let commands = simple_commands(&line).unwrap();
        prop_assert_eq!(commands.len(), 1);
        prop_assert_eq!(&commands[0].words[1..], &words[..]);
    }

    #[test]
    fn a_destination_reads_back_as_itself(text in made_of(RULE, 8)) {
        if let Ok(destination) = text.parse::<Destination>() {
            prop_assert_eq!(destination.to_string().parse(), Ok(destination));
        }
        if let Ok(name) = normalize_name(&text) {
            prop_assert_eq!(normalize_name(&name), Ok(name));
        }
    }

    #[test]
    fn a_quantity_is_refused_or_in_range(text in made_of(&["1", "9999999", ".", "-", " ", "e", "m", "h", "d", "k", "i", "b", "P", "T"], 7)) {
        prop_assert!(parse_duration(&text).ok().is_none_or(|duration| duration.as_secs() < 1 << 32));
        prop_assert!(parse_size(&text).ok().is_none_or(|size| i64::try_from(size).is_ok()));
    }

    #[test]
    fn an_auth_line_never_survives(before in made_of(RULE, 8), after in made_of(RULE, 8), end in select(&["\n", "\r\n"][..])) {
        let text = format!("{before}{end}//r.test/:_authToken=hush{end}{after}");
        prop_assert!(!String::from_utf8_lossy(&redact(text.as_bytes())).contains("hush"));
    }
}
