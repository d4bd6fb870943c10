//! `watch`, in tmux.

use super::*;

/// A tmux server of the test's own, with `previewexec watch` in its one pane.
struct Tmux<'a>(&'a Fixture);

impl<'a> Tmux<'a> {
    fn start(fixture: &'a Fixture, command: &str) -> Self {
        let tmux = Self(fixture);
        let line = format!("{command}; echo ended with $?; stty -a | grep -o ' icanon'; exec cat");
        let start = fixture.program([
            "tmux",
            "-S",
            "tmux.sock",
            "-f",
            "/dev/null",
            "new",
            "-d",
            "-x100",
            "-y40",
            "-c",
        ]);
        start.args([&fixture.workspace]).args([line]).cwd("~").env("SHELL", "/bin/sh").run().assert_code(0);
        tmux
    }

    fn tell(&self, words: &[&str]) -> String {
        self.0.program(["tmux", "-S", "tmux.sock"]).args(words).cwd("~").run().stdout
    }

    /// Presses a key, if any, and waits for the screen to show `text`.
    #[track_caller]
    fn after(&self, key: &str, text: &str) -> String {
        if !key.is_empty() {
            self.tell(&["send-keys", key]);
        }
        wait_for(text, || Some(self.tell(&["capture-pane", "-p"])).filter(|screen| screen.contains(text)))
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        self.tell(&["kill-server"]);
    }
}

#[test]
fn one_key_approves_denies_and_revokes() {
    let fixture = team("");
    let api = fixture.lease(&fixture.lease(PERSON, "lead"), "api");
    fixture.write("src/x", "old\n");
    fixture.work(&api, "echo new > src/x").assert_escalated();
    let tmux = Tmux::start(&fixture, "previewexec watch --by operator");
    let screen = tmux.after("", "q quit");
    for part in
        ["for lead  May agent \"api\" write src/x?", "-old\n+new", "(2 live)", "lead --dispatch--> api"]
    {
        assert!(screen.contains(part), "{part} is not in\n{screen}");
    }

    fixture.work(&api, r"printf '\033[2Jhidden\n' > $'src/\e[31my\n'").assert_escalated();
    tmux.after("", "Waiting requests (2)");
    tmux.after("a", "Waiting requests (1)");
    assert_eq!(fixture.read("src/x"), "new\n");
    tmux.after("a", "select a request first");
    tmux.after("Down", r"+\x1b[2Jhidden");
    tmux.after("d", "Waiting requests (0)");
    assert_eq!(
        fixture.decisions().iter().map(|line| &line["option"]).collect::<Vec<_>>(),
        ["approve", "deny"]
    );

    tmux.after("Down", "fan-out       1 of 16");
    tmux.after("r", "2 leases ended");
    for agent in ["api", "lead", "main", "web"] {
        tmux.after("j", &format!("Agent \"{agent}\""));
    }
    tmux.after("j", "\"api\" may report to \"lead\"");
    tmux.after("r", "Grants (5)");
    tmux.after("q", "ended with 0\n icanon");
}

#[test]
fn inside_a_sandbox_it_has_only_that_agents_authority() {
    let fixture = team("");
    fixture.work("--agent=api", "touch $OUT/x").assert_escalated();
    fixture.work("--agent=api", "touch src/x").assert_escalated();
    let tmux = Tmux::start(&fixture, "previewexec --agent lead -- previewexec watch");
    tmux.after("", "as agent lead");
    tmux.after("a", "only a person may decide");
    tmux.tell(&["send-keys", "Down"]);
    tmux.after("a", "Waiting requests (1)");
    tmux.after("q", "ended with 0");
    assert!(fixture.exists("src/x") && !fixture.outside.join("x").exists());
}

#[test]
fn without_a_terminal_it_says_what_to_use() {
    team("").cli(["watch"]).assert_code(125).assert_stderr_has("--once");
}
