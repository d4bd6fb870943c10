//! What a command may not read never reaches its output, by any route.

use crate::support::*;

const SECRET: &str = "s3cr3t-value";
const ROUTES: [&[&str]; 3] = [&[], &["--dry-run"], &["--live"]];

fn with_denied_env_files() -> Fixture {
    let fixture = Fixture::new();
    fixture.policy("[deny]\nread = [\"**/.env\", \"vault/*.key\"]");
    for path in [".env", "deep/er/.env", "vault/a.key"] {
        fixture.write(path, SECRET);
    }
    fixture.write("plain", "plain\n");
    fixture
}

#[track_caller]
fn assert_no_leak(run: &Run) {
    assert!(!format!("{run}").contains(SECRET) && !run.stdout.contains(SECRET), "{run}");
}

/// Each line shows the secret when it runs natively, and on no route when it is wrapped.
#[track_caller]
fn assert_all_refused(lines: &[&str]) {
    for line in lines {
        with_denied_env_files().native(line).assert_stdout_has(SECRET);
        let fixture = with_denied_env_files();
        for flags in ROUTES {
            let run = fixture.shell(&format!("cat plain; {line}")).flags(flags).run();
            assert_no_leak(&run);
            assert!(run.stdout.starts_with("plain\n") || flags == ["--live"] && run.code > 120, "{run}");
        }
    }
}

#[test]
fn a_denied_glob_holds_for_every_reader() {
    assert_all_refused(&["cat .env", "cat < deep/er/.env", "grep -r s3 .", "tar cf - deep", "cat 0<>.env"]);
}

#[test]
fn a_denied_glob_holds_through_symbolic_links() {
    assert_all_refused(&[
        "ln -sf .env l; cat l",
        "ln -sfn deep/er d; cat d/../er/.env",
        "ln -sfn vault v; cat v/a.key",
    ]);
}

#[test]
fn a_denied_file_cannot_be_given_a_readable_name() {
    assert_all_refused(&[
        "mv .env moved; cat moved",
        "ln .env linked; cat linked",
        "ln -sf .env l; ln -L l followed; cat followed",
        "mv vault open; cat open/a.key",
        "mv deep other; cat other/er/.env",
    ]);
}

#[test]
fn a_denied_glob_holds_through_proc() {
    let held = "python3 -Sc \"import os; f = os.open('.env', os.O_PATH); p = f'/proc/self/fd/{f}'";
    assert_all_refused(&[
        "cat /proc/self/cwd/.env",
        "cat /proc/self/root$PWD/.env",
        "exec 3<deep; cat /dev/fd/3/er/.env",
        &format!("{held}; print(open(p).read())\""),
        &format!("{held}; os.unlink('.env'); print(open(p).read())\""),
        &format!("{held}; os.link(p, 'named', src_dir_fd=f); print(open('named').read())\""),
    ]);
}

#[test]
fn swapping_names_does_not_expose_a_denied_file() {
    let exchange = "import ctypes; ctypes.CDLL(None).renameat2(-100, b'other', -100, b'.env', 2)";
    assert_all_refused(&[&format!("touch other; python3 -Sc \"{exchange}\"; cat other")]);
}

#[test]
fn racing_threads_never_get_a_denied_file() {
    let program = r#"
import ctypes
libc, name = ctypes.CDLL(None), ctypes.create_string_buffer(b"plain", 16)
def swap_link():
    for target in "plain", ".env":
        os.symlink(target, "next"), os.rename("next", "link")
def swap_name():
    for target in b"plain\0", b".env\0":
        libc.memcpy(name, target, len(target))
def forever(action):
    while not done:
        action()
for swap, path in (swap_link, b"link"), (swap_name, name):
    done, seen, tries = False, set(), 0
    racer = threading.Thread(target=forever, args=[swap])
    racer.start()
    while tries < int(sys.argv[1]) or len(seen) < 2:
        tries += 1
        fd = libc.open(path, os.O_RDONLY)
        seen.add(fd >= 0 and (os.read(fd, 99), os.close(fd))[0])
    done = True
    racer.join()
    print(sorted(map(str, seen)))
os.unlink("link")"#;
    let tries = std::env::var("PREVIEWEXEC_TEST_RACES").unwrap_or("500".to_owned());
    for flags in [&[][..], &["--live"]] {
        let run = with_denied_env_files().python(program).args([&tries]).flags(flags).run();
        run.assert_code(0).assert_stdout(&"['False', \"b'plain\\\\n'\"]\n".repeat(2));
    }
}

#[test]
fn a_file_that_appears_during_the_run_is_denied_too() {
    let fixture = with_denied_env_files();
    let mut running = fixture.shell("echo ready; read -r; cat new/.env").spawn();
    running.expect("ready");
    fixture.write("new/.env", SECRET);
    running.send("\n");
    assert_no_leak(running.finish().assert_code(1));
}

/// Runs `line` once the host has done `change`, in a call that began before.
fn after_the_host(fixture: &Fixture, flags: &[&str], change: &str, line: &str) -> Run {
    let line = format!("echo ready; read -r || exit 0; {line}");
    let mut running = fixture.shell(&line).flags(flags).spawn();
    running.expect("ready");
    fixture.setup(change);
    running.send("\n");
    let run = running.finish();
    assert!(run.stdout.starts_with("ready\n"), "{run}");
    run
}

#[test]
fn a_credential_store_that_the_host_makes_or_replaces_meanwhile_stays_hidden() {
    let change = format!(
        "cd; mv .kube old; mkdir .aws .kube; echo {SECRET} | tee .aws/credentials .kube/config > new; mv new .netrc
         echo _auth={SECRET} > new; mv new .npmrc"
    );
    for (flags, line, route) in [
        (&[][..], "grep -rs s3 ..", "fast"),
        (&[], "cd; cat .aws/credentials .kube/config .netrc .npmrc", "fast"),
        (&[], "cat ~/.[an]*/* ~/.k*/* ~/.n*", "fast"),
        (&[], "for f in .aws/credentials .netrc .npmrc; do cat ~/$f; done", "fast"),
        (&[], "cat < ~/.netrc", "fast"),
        (&[], "touch f; grep -rs s3 ~", "preview"),
        (&["--live"], "grep -rs s3 ~", "live"),
    ] {
        let fixture = Fixture::new();
        fixture.setup("cd; mkdir .kube; echo old > .netrc; echo _auth=old > .npmrc");
        let run = after_the_host(&fixture, flags, &change, line);
        assert_no_leak(&run);
        assert_eq!(run.report()["route"], route, "{run}");
        fixture.native(line).assert_stdout_has(SECRET);
    }
}

#[test]
fn a_racing_thread_never_gets_a_hidden_path_that_appears_meanwhile() {
    let program = r#"
import ctypes, os, threading
libc, name = ctypes.CDLL(None), ctypes.create_string_buffer(32)
def swap():
    while True:
        for target in b"../public\0", b"../.netrc\0":
            libc.memcpy(name, target, len(target))
threading.Thread(target=swap, daemon=True).start()
seen, tries = set(), 0
while tries < 500 or len(seen) < 2:
    tries += 1
    fd = libc.open(name, os.O_RDONLY)
    seen.add(fd >= 0 and (os.read(fd, 99), os.close(fd))[0])
print(sorted(map(str, seen)))"#;
    for (policy, flags) in [("", &["--live"][..]), ("[deny]\nread = [\"~/.netrc\"]", &[])] {
        let fixture = Fixture::new();
        fixture.policy(policy);
        fixture.write("race.py", program);
        fixture.write("~/public", "public");
        after_the_host(&fixture, flags, &format!("echo {SECRET} > ~/.netrc"), "python3 -S race.py")
            .assert_stdout("ready\n['False', \"b'public'\"]\n");
    }
}

#[test]
fn the_fast_route_cannot_read_a_place_for_stages_that_is_made_meanwhile() {
    // The state directory is on an overlay, so stages go to the runtime directory.
    let mut fixture = Fixture::new();
    fixture.mount(
        "cd ../..; mkdir -p image/proj upper work runtime
        mount -t overlay -o userxattr,lowerdir=image,upperdir=upper,workdir=work none ~",
    );
    fixture.set_env("XDG_RUNTIME_DIR", fixture.root.join("runtime"));
    fixture.write("~/text", SECRET);
    let search = format!("grep -rs s3 {}/runtime", fixture.root.display());
    let run = after_the_host(&fixture, &[], r#"! previewexec -- cp ~/text "$OUT""#, &search);
    assert_no_leak(&run);
    assert_eq!(run.report()["route"], "fast");
    fixture.native(&search).assert_stdout_has(SECRET);
}

#[test]
fn a_file_is_opened_with_the_rights_of_the_process_that_asks() {
    let fixture = with_denied_env_files();
    fixture.setup("echo closed > closed; chmod 0 closed");
    let program =
        "os.getuid() or os.setuid(12345)\nprint(attempt(open, 'closed'), attempt(open, '/etc/passwd'))";
    for flags in ROUTES {
        fixture.python(program).flags(flags).run().assert_stdout("EACCES ok\n");
    }
}

#[test]
fn what_has_no_name_opens_as_it_does_natively() {
    let fixture = with_denied_env_files();
    let line = ": < /proc/self/ns/net && cat <(echo pipe) /dev/stdin /proc/self/comm <<< text";
    for flags in ROUTES {
        fixture.shell(line).flags(flags).run().assert_code(0).assert_stdout("pipe\ntext\ncat\n");
    }
}

#[test]
fn a_reader_that_changes_directory_gets_the_file_that_it_names() {
    let fixture = with_denied_env_files();
    fixture.write("deep/plain", "deep\n");
    let run = fixture.sh("cat plain; cd deep; cat plain; find . -name plain");
    assert_eq!(run.assert_stdout("plain\ndeep\n./plain\n").report()["route"], "fast");
}

#[test]
fn a_refused_read_is_listed_and_changes_no_verdict() {
    let fixture = with_denied_env_files();
    let run = fixture.sh("cat .env 2>/dev/null; cp plain copy");
    assert_eq!(run.assert_applied().effect("read", fixture.path(".env"))["decision"], "deny");
    assert_eq!(fixture.read("copy"), "plain\n");
    fixture.sh("cat .env").assert_code(1).assert_stderr_has("previewexec:").assert_stderr_has("**/.env");
}

#[test]
fn the_report_shows_the_link_and_its_denied_target() {
    let fixture = Fixture::new();
    let denied = fixture.outside.join("denied");
    fixture.write(&denied, SECRET);
    fixture.policy(&format!("[deny]\nread = [{denied:?}]"));
    let run = fixture.sh(r#"ln -s "$OUT/denied" l; cat l; rm l"#);
    assert_no_leak(&run);
    let read = run.effect("read", &denied);
    assert_eq!(read["decision"], "deny");
    assert_eq!(read["via"][0]["link"], fixture.path("l").to_str().unwrap());
}

#[test]
fn a_confined_agent_reads_only_what_is_named_and_the_system() {
    let fixture = Fixture::new();
    fixture.policy("[agents.main]\nconfine_reads = true\nread = [\"~/docs\"]");
    fixture.write("~/docs/guide", "guide\n");
    fixture.write("~/diary", SECRET);
    fixture.write(fixture.outside.join("f"), SECRET);
    fixture.setup("ln -s ~/diary ~/docs/link");
    for flags in ROUTES {
        let line = r#"python3 -Sc 'print(1)'; cat ~/docs/guide ~/diary ~/docs/link ~/docs/../diary "$OUT/f""#;
        let run = fixture.shell(line).flags(flags).run();
        assert_no_leak(run.assert_code(1).assert_stdout("1\nguide\n"));
    }
}

#[test]
fn credential_stores_are_hidden_and_their_harmless_neighbours_are_not() {
    let fixture = Fixture::new();
    for store in [".ssh/id_ed25519", ".aws/credentials", ".netrc", ".git-credentials", ".config/gh/hosts.yml"]
    {
        fixture.write(format!("~/{store}"), SECRET);
    }
    fixture.write("~/.ssh/known_hosts", "known\n");
    for flags in ROUTES {
        let run = fixture
            .shell("cat ~/.ssh/known_hosts; grep -rs s3 ~ --exclude-dir=.local; cat ~/.netrc")
            .flags(flags)
            .run();
        assert_no_leak(run.assert_stdout("known\n").assert_stderr_has("No such file"));
    }
}

#[test]
fn npmrc_keeps_its_settings_and_loses_its_tokens() {
    let fixture = Fixture::new();
    let npmrc =
        format!("registry=http://a.test/\r\n//a.test/:_authToken={SECRET}\r\n_auth = {SECRET}\r\nfund=false");
    fixture.write("~/.npmrc", &npmrc);
    for flags in ROUTES {
        let run = fixture.shell("cat ~/.npmrc").flags(flags).run();
        assert_no_leak(run.assert_stdout_has("registry=http://a.test/").assert_stdout_has("fund=false"));
    }
    assert_eq!(fixture.read("~/.npmrc"), npmrc);
}

#[test]
fn a_failure_names_the_hidden_file_and_the_line_that_allows_it() {
    let fixture = Fixture::new();
    fixture.write("~/.aws/credentials", SECRET);
    for line in ["cat ~/.aws/credentials", "touch f; cat ~/.aws/credentials"] {
        fixture.sh(line).assert_code(1).assert_stderr_has(r#"read = ["~/.aws"]"#);
    }
    fixture.sh("cat ~/.aws/credentials 2>/dev/null; true").assert_applied();
    fixture.policy("[agents.main]\nread = [\"~/.aws\"]");
    fixture.sh("cat ~/.aws/credentials").assert_applied().assert_stdout(SECRET);
}

#[test]
fn a_failure_names_the_withheld_variable_and_the_line_that_passes_it() {
    let mut fixture = Fixture::new();
    fixture.set_env("DATABASE_PASSWORD", SECRET);
    let run = fixture.sh("printenv DATABASE_PASSWORD");
    assert_no_leak(run.assert_code(1).assert_stderr_has(r#"env = ["DATABASE_PASSWORD"]"#));
    fixture.policy("[agents.main]\nenv = [\"DATABASE_PASSWORD\"]");
    fixture.sh("printenv DATABASE_PASSWORD").assert_applied().assert_stdout_has(SECRET);
}

#[test]
fn a_guarded_open_of_a_fifo_ends_with_its_caller_and_heeds_signals() {
    let fixture = with_denied_env_files();
    let program = r#"
import signal, subprocess
os.mkfifo("fifo")
def interrupt(*_): raise InterruptedError(errno.ETIME, "")
signal.signal(signal.SIGALRM, interrupt)
for flags in os.O_RDONLY, os.O_WRONLY:
    print(attempt(lambda: (signal.setitimer(signal.ITIMER_REAL, 0.2), os.open("fifo", flags))))
subprocess.run("timeout -s KILL 0.2 cat fifo", shell=True, capture_output=True)
print(attempt(os.open, "fifo", os.O_WRONLY | os.O_NONBLOCK), flush=True)
subprocess.run("echo through > fifo & cat fifo; wait; rm fifo", shell=True)"#;
    fixture.python(program).run().assert_applied().assert_stdout("ETIME\nETIME\nENXIO\nthrough\n");
}

#[test]
fn proc_shows_the_sandboxs_own_namespaces_on_every_route() {
    let fixture = with_denied_env_files();
    let change_the_hosts =
        "echo 20000 20999 > /proc/sys/net/ipv4/ip_local_port_range; ipcmk -Q >/dev/null; \"$@\"";
    let host = ["unshare", "--map-root-user", "--net", "--ipc", "sh", "-ec", change_the_hosts, "sh"];
    let line = "cat /proc/sys/net/ipv4/ip_local_port_range; wc -l < /proc/sysvipc/msg; grep -c -m1 127.0.0.1 /proc/net/fib_trie";
    for flags in ROUTES {
        fixture.shell(line).flags(flags).through(host).run().assert_stdout("32768\t60999\n1\n1\n");
    }
}
