//! The manual is true: its examples work, its links resolve and the tests that it names exist.
//!
//! | Block | Check |
//! |---|---|
//! | `console` | Each `$` line prints what follows it, ids and times aside. `...` stands for any text |
//! | `python` | It runs and succeeds |
//! | `sh` | It parses, and is never run. Only for what installs something or takes long |
//! | `toml` | It loads as a policy |
//! | `json` | It parses |
//!
//! A page's blocks run in order, without a terminal, in `/home/u/proj`, where `docs/out` is a link to
//! `~/other`. The `rust` blocks are the library's doc tests.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::*;

struct Page {
    /// From the top of the checkout.
    path: PathBuf,
    /// All that is outside the blocks.
    prose: String,
    /// Each fenced block's language and text.
    blocks: Vec<(String, String)>,
}

impl Page {
    fn read(path: impl AsRef<Path>) -> Self {
        let text = fs::read_to_string(repository().join(&path)).unwrap();
        let parts: Vec<&str> = text.split("\n```").collect();
        let blocks = parts.iter().skip(1).step_by(2).map(|block| block.split_once('\n').unwrap());
        Self {
            path: path.as_ref().to_owned(),
            prose: parts.iter().step_by(2).copied().collect(),
            blocks: blocks.map(|(language, text)| (language.to_owned(), format!("{text}\n"))).collect(),
        }
    }

    fn all() -> Vec<Self> {
        let mut pages = Vec::new();
        for directory in ["", "docs", "docs/harnesses"].map(Path::new) {
            let names = fs::read_dir(repository().join(directory)).unwrap().map(|it| it.unwrap().file_name());
            let names = names.filter(|name| name.as_encoded_bytes().ends_with(b".md"));
            pages.extend(names.map(|name| Self::read(directory.join(name))));
        }
        assert!(pages.len() > 10);
        pages
    }

    /// Each relative link's file, and its anchor or "".
    fn links(&self) -> impl Iterator<Item = (PathBuf, &str)> {
        let targets = self.prose.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
        targets.filter(|target| !target.contains("://")).map(|target| {
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() { self.path.clone() } else { self.path.with_file_name(file) };
            (file, anchor)
        })
    }

    /// As GitHub makes them from headings.
    fn has_anchor(&self, anchor: &str) -> bool {
        let headings = self.prose.lines().filter(|line| line.starts_with('#'));
        headings.map(|line| line.trim_start_matches(['#', ' ']).to_lowercase()).any(|heading| {
            heading.replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
                == anchor
        })
    }

    fn check_examples(&self) {
        let mut fixture = Fixture::new();
        fixture.set_env("USER", "u");
        fixture.setup("mkdir docs ~/other; echo original > ~/other/config; ln -s ../../other docs/out");
        for (language, text) in &self.blocks {
            let argv = match language.as_str() {
                "sh" => [PathBuf::from("bash"), "-nc".into()],
                "python" => [sdk_python(), "-c".into()],
                "console" => {
                    check_transcript(&fixture, text);
                    continue;
                }
                "toml" => {
                    let policy = fixture.root.join("example.toml");
                    fixture.write(&policy, text);
                    let run = fixture.previewexec(["check", "--env=HOME", "--policy"]).args([policy]).run();
                    assert_eq!(run.code, 0, "{text}{run}");
                    continue;
                }
                "json" => {
                    serde_json::from_str::<serde_json::Value>(text).expect(text);
                    continue;
                }
                "text" | "ini" | "rust,no_run" if !text.starts_with("$ ") => continue,
                _ => panic!("a block marked {language:?} is not checked:\n{text}"),
            };
            let call = fixture.program(argv).args([text]);
            call.env("PYTHONPATH", repository().join("executor/python")).run().assert_code(0);
        }
    }
}

/// Types each command into one shell. An id in a command stands for the one that was printed in its place.
fn check_transcript(fixture: &Fixture, transcript: &str) {
    assert!(transcript.starts_with("$ "), "no command comes first in:\n{transcript}");
    let mut shell = fixture.program(["bash"]).spawn();
    let mut real_ids = BTreeMap::<String, String>::new();
    for (number, step) in transcript[2..].trim_end().split("\n$ ").enumerate() {
        let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
        let command = real_ids.iter().fold(command.to_owned(), |line, (id, real)| line.replace(id, real));
        let (start, end) = (shell.stdout().len(), format!("<end of step {number}>"));
        shell.send(format!("{{ {command}\n}} </dev/null 2>&1; code=$?; printf '{end}'; (exit $code)\n"));
        shell.expect(&end);
        let printed = shell.stdout()[start..].replace(&end, "");
        let printed = printed.replace(fixture.home.to_str().unwrap(), "/home/u");
        assert!(is_shown_as(&printed, shown), "$ {command}\n--- shown\n{shown}\n--- printed\n{printed}");
        real_ids.extend(ids(shown).zip(ids(&printed)));
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && !":-".contains(c)).map(|it| it.trim_end_matches(':'))
}

fn ids(text: &str) -> impl Iterator<Item = String> {
    words(text).filter(|word| word.len() == 12 && word.bytes().all(|c| c.is_ascii_hexdigit())).map(Into::into)
}

fn without_ids_and_times(text: &str) -> String {
    let times = words(text).filter(|word| word.len() == 20 && word.ends_with('Z')).map(String::from);
    let text = ids(text).chain(times).fold(text.to_owned(), |text, word| text.replace(&word, "*"));
    let pieces = text.trim_end().split_inclusive(" ms");
    let without_count = |piece: &str| match piece.strip_suffix(" ms") {
        Some(before) => format!("{}* ms", before.trim_end_matches(|c: char| c.is_ascii_digit())),
        None => piece.to_owned(),
    };
    pieces.map(without_count).collect()
}

fn is_shown_as(printed: &str, shown: &str) -> bool {
    fn fits(text: &str, pattern: &str) -> bool {
        let Some((head, tail)) = pattern.split_once("...") else { return text == pattern };
        let Some(rest) = text.strip_prefix(head) else { return false };
        (0..=rest.len()).filter_map(|skipped| rest.get(skipped..)).any(|rest| fits(rest, tail))
    }
    fits(&without_ids_and_times(printed), &without_ids_and_times(shown))
}

#[test]
fn the_examples_work() {
    std::thread::scope(|scope| {
        for page in Page::all() {
            let thread = std::thread::Builder::new().name(page.path.display().to_string());
            thread.spawn_scoped(scope, move || page.check_examples()).unwrap();
        }
    });
}

#[test]
#[should_panic(expected = "--- printed\nexit 122")]
fn an_example_that_shows_the_wrong_output_fails() {
    check_transcript(&Fixture::new(), "$ previewexec -- touch ../f\n...\n$ echo exit $?\nexit 121\n");
}

#[test]
fn the_picture_is_what_a_terminal_shows() {
    let script = repository().join("scripts/picture");
    let fixture = Fixture::new();
    let run = fixture.program([script]).env("PREVIEWEXEC_BIN", binary()).run();
    let saved = fs::read_to_string(repository().join("docs/escalation.svg")).unwrap();
    assert!(is_shown_as(&run.stdout, &saved), "run `scripts/picture > docs/escalation.svg`: {run}");
}

#[test]
fn every_link_resolves() {
    let mut broken = Vec::new();
    for page in Page::all() {
        for (file, anchor) in page.links() {
            let resolves = repository().join(&file).exists()
                && (anchor.is_empty() || Page::read(&file).has_anchor(anchor));
            if !resolves {
                broken.push(format!("{}: {}#{anchor}", page.path.display(), file.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_links_to_every_page() {
    let linked: Vec<PathBuf> = Page::read("README.md").links().map(|(file, _)| file).collect();
    for page in Page::all().iter().filter(|page| page.path.starts_with("docs")) {
        assert!(linked.contains(&page.path), "{:?} is not listed", page.path);
    }
}

#[test]
fn every_test_that_the_security_page_names_exists() {
    let listing = Command::new(std::env::current_exe().unwrap()).arg("--list").output().unwrap().stdout;
    let listing = String::from_utf8(listing).unwrap();
    let tests: Vec<&str> = listing.lines().filter_map(|line| line.strip_suffix(": test")).collect();
    let exists = |name: &str| {
        tests.iter().any(|&test| test == name || (name.ends_with("::") && test.starts_with(name)))
    };

    let page = Page::read("docs/SECURITY.md");
    let code = page.prose.split('`').skip(1).step_by(2);
    let named: Vec<&str> = code.filter(|code| code.contains("::") && *code != "::").collect();
    let missing: Vec<_> = named.iter().filter(|name| !exists(name)).collect();
    assert!(!named.is_empty() && missing.is_empty(), "{missing:#?}");
}
