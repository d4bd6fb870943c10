//! The two-run form: an offline preview, then a confined run on the real files.

use std::net::TcpListener;

use rustix::process::Signal;

use crate::support::*;

/// Does nothing in the preview, which has no input, so `line` meets only the second run's confinement.
fn second_run_only(fixture: &Fixture, line: &str) -> Run {
    fixture.shell(&format!("read -r || exit 0; {line}")).flags(["--live"]).stdin("\n").run()
}

/// A server that skips the preview, and closes its port at the second line of input.
fn serve(fixture: &Fixture, address: &str, port: u16) -> Running {
    let program = format!(
        r#"
sys.stdin.readline() or sys.exit()
server = socket.create_server(("{address}", {port}), family=socket.AF_INET6 if ":" in "{address}" else socket.AF_INET)
def serve():
    while True:
        with server.accept()[0] as stream:
            stream.recv(999), stream.sendall(b"HTTP/1.0 200 OK\r\n\r\nlive")
threading.Thread(target=attempt, args=[serve], daemon=True).start()
print("serving")
sys.stdin.readline(), server.shutdown(socket.SHUT_RDWR), sys.stdin.read()"#
    );
    let running = fixture.python(&program).flags(["--live"]).stdin("\n").spawn();
    running.expect("serving");
    running
}

#[test]
fn the_preview_is_silent_and_offline_and_leaves_no_trace() {
    let (fixture, server) = (Fixture::new(), Server::http("hello"));
    fixture.allow(&["a.test"]);
    let run =
        fixture.live(&format!("echo out; echo err >&2; echo once >> f; curl -s a.test:{}", server.port));
    run.assert_applied().assert_stdout("out\nhello");
    assert_eq!((run.stderr.as_str(), run.report()["route"].as_str()), ("err\n", Some("live")));
    assert_eq!(fixture.read("f"), "once\n");
    assert_eq!(server.connections(), 1);
}

#[test]
fn a_preview_that_is_out_of_bounds_stops_the_real_run() {
    let fixture = Fixture::new();
    let run = fixture.live(r#"echo ran; touch inside "$OUT/f""#);
    run.assert_escalated().assert_stdout("");
    assert!(!fixture.exists("inside") && !fixture.exists(fixture.outside.join("f")));
}

#[test]
fn the_policy_can_choose_the_two_run_form() {
    let fixture = Fixture::new();
    fixture.policy("[agents.main]\nlive = [\"touch *\"]");
    assert_eq!(fixture.sh("touch f").assert_applied().report()["route"], "live");
    assert_eq!(fixture.sh("mkdir d").assert_applied().report()["route"], "preview");
}

#[test]
fn ordinary_work_leaves_the_same_tree_as_it_does_natively() {
    let setup = "mkdir -p old/sub gone; echo 1 > old/sub/f; echo 2 > kept; echo 3 > gone/f";
    let line = "set -e; umask 027; mv old new; mkdir -p a/b; echo x > a/b/f; ln a/b/f hard; ln -s kept soft; \
                echo more >> soft; chmod 700 kept; truncate -s 1 hard; rm -r gone; mkfifo pipe; \
                sed -i s/1/one/ new/sub/f; cp -a new copy; rm \"$(mktemp)\"";
    let (live, native) = (Fixture::new(), Fixture::new());
    live.setup(setup);
    native.setup(&format!("{setup}; {line}"));
    live.live(line).assert_applied();
    live.tree(".").assert_same(&native.tree("."));
}

#[test]
fn it_cannot_write_what_is_protected_or_denied_even_under_a_new_name() {
    let fixture = Fixture::new();
    fixture.policy("[protect]\nwrite = [\"migrations/**\"]\n[deny]\nwrite = [\"**/*.lock\"]");
    fixture.setup(
        "git init -q .; mkdir migrations sub sub/workflows; echo 1 > migrations/1.sql; echo x > plain
         echo x > sub/settings.json; echo x > sub/workflows/ci.yml; echo x > \"$OUT/f\"; ln -s \"$OUT\" out",
    );
    let before = (fixture.tree("."), fixture.tree(&fixture.outside));
    for line in [
        "echo x > .envrc",
        "echo x > sub/new.lock",
        "echo x > previewexec.toml",
        "echo x > .git/hooks/pre-commit",
        "echo x >> migrations/1.sql",
        "echo x > migrations/2.sql",
        "truncate -s 0 migrations/1.sql",
        "chmod 777 migrations/1.sql",
        "rm migrations/1.sql",
        "mv migrations elsewhere",
        "mv plain .envrc",
        "ln plain .envrc",
        "ln -s plain .envrc",
        "mv sub .claude",
        "mv sub .github",
        "ln -s sub .claude",
        "exec 3< migrations/1.sql; echo x > /proc/self/fd/3",
        "git config core.fsmonitor evil",
        "echo x > out/f",
        "touch out/new",
    ] {
        let run = second_run_only(&fixture, &format!("echo started; {{ {line}; }} && echo wrote"));
        run.assert_stdout("started\n").assert_stderr_has("previewexec:");
        fixture.tree(".").assert_same(&before.0);
        fixture.tree(&fixture.outside).assert_same(&before.1);
    }
}

#[test]
fn a_link_is_judged_by_where_it_will_lead() {
    let fixture = Fixture::new();
    fixture.setup(
        "mkdir -p a/b/deep a/b/chain a/b/fine/sub; ln -s ../../../f a/b/deep/up; ln -s ../f a/b/fine/sub/up
         ln -s .. a/b/chain/parent; ln -s parent/../f a/b/chain/up",
    );
    let before = fixture.tree(".");
    for line in ["ln -s missing/../../f link", "mv a/b/deep deep", "mv a/b/chain chain"] {
        fixture.dry(line).assert_code(122);
        second_run_only(&fixture, &format!("{line} && echo wrote"))
            .assert_stdout("")
            .assert_stderr_has("the link points outside");
        fixture.tree(".").assert_same(&before);
    }
    second_run_only(&fixture, "mv a/b/fine fine; ln -s missing/../f link").assert_applied();
    assert!(fixture.exists("fine/sub/up") && fixture.exists("link"));
}

#[test]
fn a_hard_link_gives_no_hold_on_a_name_that_may_not_be_written() {
    let fixture = Fixture::new();
    fixture.setup(r#"echo old | tee .envrc > "$OUT/f"; ln "$OUT/f" shared"#);
    second_run_only(
        &fixture,
        "ln .envrc alias; ln shared third; for f in alias third shared; do echo new > $f; done",
    );
    assert_eq!(fixture.setup(r#"cat .envrc "$OUT/f" alias third shared"#), "old\nold\nnew\nnew\nnew\n");
}

#[test]
fn git_works_on_the_real_repository() {
    let fixture = Fixture::new();
    fixture
        .live("git init -q . && echo x > f && git add f && git commit -qm one && git config user.name me")
        .assert_applied();
    assert_eq!(fixture.setup("git log --format=%s; git status --short; git config user.name"), "one\nme\n");
}

#[test]
fn a_git_pointer_or_config_is_judged_by_what_is_written_to_it() {
    let fixture = Fixture::new();
    fixture.setup("git init -q .; git commit -qm one --allow-empty; mkdir d");
    fixture.live("git worktree add -q tree && cargo new -q --vcs git app").assert_applied();
    assert_eq!(fixture.setup("git -C tree log --format=%s"), "one\n");
    fixture.setup("git -C app config --local core.bare");

    let before = fixture.tree(".");
    for line in [
        r#"echo "gitdir: $OUT" > d/.git; cat d/.git"#,
        r#"exec 3> d/.git; cat d/.git; echo "gitdir: $OUT" >&3; cat d/.git"#,
        "printf '[core]\\nfsmonitor = evil\\n' > .git/config.worktree",
        "printf '[core]\\nfsmonitor = evil\\n' >> .git/config; git config core.fsmonitor",
        "exec 3>> .git/config; printf '[core]\\nfsmonitor = evil\\n' >&3; git config core.fsmonitor",
        r#"echo "gitdir: $OUT" > tree/.git"#,
    ] {
        second_run_only(&fixture, line).assert_code(122).assert_stdout("").assert_stderr_has("(refused)");
        fixture.tree(".").assert_same(&before);
    }
}

#[test]
fn a_repository_that_runs_code_cannot_be_assembled_in_any_order() {
    let (head, config) = ("echo 'ref: refs/heads/main' > r/HEAD", r"printf '[core]\nfsmonitor = evil\n'");
    let packaged = format!("mkdir -p vendor/r; (cd vendor; {head})");
    for line in [
        format!("{head}; {config} > r/config"),
        format!("touch r/config; {head}; {config} >> r/config"),
        format!("{head}; {config} > x; mv x r/config"),
        format!("{head}; {config} > x; ln x r/config"),
        format!("{head}; {config} > x; ln -s ../x r/config"),
        format!("ln -s ../x r/config; {head}; {config} > x"),
        format!("touch r/config; mv r s; {config} > x; mv s r; {head}; cat x > r/config"),
        format!("exec 3> r/config; {head}; {config} >&3"),
        format!("exec 3> x; ln x r/config; {head}; {config} >&3"),
        format!("{config} > r/config; ln -s refs/heads/main r/HEAD"),
        format!("ln -s refs/heads/main r/HEAD; {config} > r/config"),
        format!("{packaged}; {config} > vendor/r/config; mv -T vendor/r r"),
        format!("{packaged}; exec 3> vendor/r/config; mv -T vendor/r r; {config} >&3"),
        format!("{packaged}; {config} > x; ln -s $PWD/x vendor/r/config; mv -T vendor/r r"),
    ] {
        let fixture = Fixture::new();
        let run = second_run_only(&fixture, &format!("mkdir r; {line}; mkdir r/objects r/refs"));
        assert!(run.code == 122 || run.distortion("judged-file").contains("was not moved"), "{run}");
        assert_eq!(fixture.setup("git --git-dir=r config core.fsmonitor || :"), "", "{line}");
    }
    second_run_only(&Fixture::new(), "git init -q --bare r && echo a > config && echo b >> config")
        .assert_applied();
}

#[test]
fn repositories_are_added_copied_and_moved_as_in_an_ordinary_call() {
    let setup = "git init -q .; git commit -qm one --allow-empty; git worktree add -q tree
                 git init -q lib; git -C lib commit -qm lib --allow-empty";
    for (line, then) in [
        ("git -c protocol.file.allow=always submodule -q add ./lib sub", "git -C sub log --format=%s"),
        ("git worktree move tree moved", "git -C moved log --format=%s; git worktree list | grep -c moved"),
        (
            "cp -a lib copy",
            "git -C copy log --format=%s; stat -c '%a %y' {lib,copy}/.git/config | uniq | wc -l",
        ),
        ("cp -al lib copy", "git -C copy log --format=%s; cat copy/.git/config"),
        ("cp -r lib copy", "git -C copy log --format=%s"),
        ("mv lib moved", "git -C moved log --format=%s"),
        (r#"git clone -q lib "$TMPDIR/c"; mv "$TMPDIR/c" moved"#, "git -C moved log --format=%s"),
        (r"printf '[user]\nname = me\n' >> .git/config", "git config user.name; git config core.bare"),
    ] {
        let [live, ordinary, native] = [(); 3].map(|()| Fixture::new());
        for fixture in [&live, &ordinary, &native] {
            fixture.setup(setup);
        }
        native.setup(line);
        ordinary.sh(line).assert_applied();
        live.live(line).assert_applied();
        assert_eq!(live.setup(then), native.setup(then), "{line}");
    }
}

#[test]
fn a_copied_or_moved_repository_brings_no_new_way_to_run_code() {
    let fixture = Fixture::new();
    fixture.setup(
        "git init -q .; mkdir vendor; for r in hooked vendor/set; do git init -q $r; done
         echo evil > hooked/.git/hooks/pre-commit; git -C vendor/set config core.fsmonitor evil",
    );
    for (line, unwritten) in [
        ("cp -a hooked a", "a/.git/hooks/pre-commit"),
        ("cp -a vendor/set b", "b/.git/config"),
        ("mv vendor/set c", "c"),
        ("mkdir -p d/x/hooks; echo evil > d/x/hooks/any; mv d/x d/.git", "d/.git"),
        (r"mkdir -p e/x; printf '[core]\nfsmonitor = evil\n' > e/x/config; mv e/x e/.git", "e/.git"),
        ("mkdir -p f/x; exec 3> f/x/config; mv f/x f/.git", "f/.git"),
    ] {
        second_run_only(&fixture, line).assert_code(122);
        assert!(!fixture.exists(unwritten), "{line}");
    }
    second_run_only(&fixture, "chmod 777 .git/hooks").assert_code(122);
}

#[test]
fn a_file_that_is_judged_by_its_content_loses_no_data() {
    let name = r"printf '[user]\nname = me\n'";
    for (line, kept) in [
        (format!("{name} > config; test-helper rename config config"), "config"),
        (format!("{name} >> .git/config; test-helper rename .git/config .git/config"), ".git/config"),
        (format!("exec 3> new; test-helper rename new config; {name} >&3"), "config"),
        (format!("{{ {name}; yes '#' | head -c 2M; }} > new; test-helper rename new config"), "config"),
        (format!("exec 3>> .git/config; flock -u 3; cat /dev/null; {name} >&3"), ".git/config"),
        (format!("exec 3>> .git/config; echo '[a]' >&3; {name} >> .git/config"), ".git/config"),
        (format!("git init -q a; exec 3>> a/.git/config; mv a b; {name} >&3"), "b/.git/config"),
    ] {
        let fixture = Fixture::new();
        fixture.setup("git init -q .");
        second_run_only(&fixture, &line).assert_applied();
        assert_eq!(fixture.setup(&format!("git config -f {kept} user.name")), "me\n", "{line}");
    }
}

#[test]
fn a_directory_is_renamed_while_the_host_works_in_it() {
    let fixture = Fixture::new();
    fixture.setup("mkdir a");
    let churn = "import os\nos.chdir('a')\nprint('in', flush=True)\nwhile not os.path.exists('stop'):
        for act in os.mkdir, os.rmdir: [act(str(n)) for n in range(50)]";
    let host = fixture.program(["python3", "-c", churn]).spawn();
    host.expect("in");
    let renames = "import os\nfor _ in range(50): os.rename('a', 'b'), os.rename('b', 'a')";
    second_run_only(&fixture, &format!("python3 -c \"{renames}\" && touch a/stop")).assert_applied();
    host.finish().assert_code(0);
}

#[test]
fn a_config_that_the_host_changes_meanwhile_is_not_overwritten() {
    let fixture = Fixture::new();
    fixture.setup("git init -q .");
    let line = "read -r || exit 0; exec 3>> .git/config; echo open; read -r; echo '# mine' >&3";
    for change in ["git config user.name host", "echo '# host' >> .git/config"] {
        let running = fixture.shell(line).flags(["--live"]).stdin("\n").spawn();
        running.expect("open");
        let hosts = fixture.setup(&format!("{change}; cat .git/config"));
        assert!(
            running.finish().assert_stderr_has("not kept").distortion("judged-file").contains("not kept")
        );
        assert_eq!(fixture.read(".git/config"), hosts);
    }
}

#[test]
fn a_rename_that_fails_is_not_reported() {
    let mut fixture = Fixture::new();
    fixture.mount("printf x > f; mkdir other; mount -t tmpfs none other");
    let run = fixture.live("mv f other");
    assert!(run.assert_applied().effects_of("rename").is_empty(), "{run}");
    assert_eq!(fixture.read("other/f"), "x");
}

#[test]
fn a_refused_config_leaves_its_directory_untouched() {
    let fixture = Fixture::new();
    fixture.setup(r#"touch -d @5 "$OUT"; touch f"#);
    second_run_only(&fixture, r#"echo x > "$OUT/config"; test-helper rename f "$OUT/config""#)
        .assert_code(122);
    assert_eq!(fixture.setup(r#"stat -c %Y "$OUT""#), "5\n");
}

#[test]
fn a_removal_or_rename_that_the_host_would_refuse_is_no_effect() {
    let fixture = Fixture::new();
    fixture
        .setup(r#"git init -q .; echo 1 > f; git add f; git commit -qm one; mkdir -p a/b d; touch "$OUT/f""#);
    let line = r#"echo 2 > f; git stash -q; git stash pop -q
        python3 -c 'import os; os.removedirs(os.path.abspath("a/b"))'
        ! rmdir "$OUT" && ! mv -T d "$OUT" && ! test-helper rename f "$OUT" && ! test-helper rename d "$OUT/f""#;
    second_run_only(&fixture, line).assert_applied();
    assert_eq!(fixture.setup("ls; cat f"), "d\nf\n2\n");
}

#[test]
fn it_writes_at_once_sees_edits_and_leaves_no_placeholder() {
    let fixture = Fixture::new();
    fixture.write("src/app", "before");
    let program = r#"
import ctypes
sys.stdin.readline() or sys.exit()
libc, IN_CLOSE_WRITE = ctypes.CDLL(None), 8
events = libc.inotify_init()
libc.inotify_add_watch(events, b"src", IN_CLOSE_WRITE)
open("started", "w").close()
print(sorted(os.listdir()), open("src/app").read(), "watching")
print(os.read(events, 999)[16:].rstrip(b"\0"), open("src/app").read())"#;
    let running = fixture.python(program).flags(["--live"]).stdin("\n").spawn();
    running.expect("watching");
    assert_eq!(fixture.setup("ls -A"), "src\nstarted\n");
    fixture.write("src/app", "after");
    running.finish().assert_applied().assert_stdout("['src', 'started'] before watching\nb'app' after\n");
}

#[test]
fn a_server_is_previewed_until_it_goes_quiet_and_then_runs_until_it_is_stopped() {
    let (fixture, port) = (Fixture::new(), free_port());
    fixture.write("page", "served");
    let argv = ["python3", "-uB", "-m", "http.server", "-b", "127.0.0.1", &port.to_string()];
    let running = fixture.wrapped(argv).flags(["--live"]).spawn();
    running.expect("Serving HTTP");
    assert!(get(("127.0.0.1", port), "/page").unwrap().ends_with("served"));
    running.signal(Signal::TERM);
    let run = running.finish();
    assert_eq!(run.assert_code(143).effects_of("listen")[0]["port"], port);
    assert!(get(("127.0.0.1", port), "/").is_err());
}

#[test]
fn its_ports_answer_on_the_hosts_loopback_alone() {
    for address in ["127.0.0.1", "0.0.0.0", "::1", "::"] {
        let (fixture, port) = (Fixture::new(), free_port());
        let running = serve(&fixture, address, port);
        for host in ["127.0.0.1", "::1"] {
            assert!(get((host, port), "/").unwrap().ends_with("live"), "{address} from {host}");
        }
        TcpListener::bind(("127.0.0.2", port)).expect("the port is not taken on other addresses");
        running.finish().assert_code(0);
    }
}

#[test]
fn other_calls_in_the_workspace_reach_its_ports_while_they_are_open() {
    let (fixture, port) = (Fixture::new(), free_port());
    let mut running = serve(&fixture, "127.0.0.1", port);
    let line = format!("curl -sS localhost:{port}");
    fixture.sh(&line).assert_applied().assert_stdout("live");
    fixture.write("~/elsewhere/f", "");
    fixture.shell(&line).cwd("~/elsewhere").run().assert_escalated().assert_stdout("");

    running.send("\n");
    let _successor = wait_for("the port to be freed", || TcpListener::bind(("127.0.0.1", port)).ok());
    fixture.sh(&line).assert_escalated();
}

#[test]
fn a_port_that_the_host_has_is_reported_and_published_once_it_is_free() {
    let (fixture, port) = (Fixture::new(), free_port());
    let squatter = TcpListener::bind(("127.0.0.1", port)).unwrap();
    let running = serve(&fixture, "127.0.0.1", port);
    running.expect(&format!("port {port}"));
    fixture.sh(&format!("curl -sS localhost:{port}")).assert_escalated();
    drop(squatter);
    wait_until("the port to be published", || {
        get(("127.0.0.1", port), "/").is_ok_and(|page| page.ends_with("live"))
    });
}

#[test]
fn a_port_is_not_published_without_it() {
    let (fixture, port) = (Fixture::new(), free_port());
    let running = fixture
        .python(&format!("s = socket.create_server(('', {port})); print('up'); sys.stdin.read()"))
        .spawn();
    running.expect("up");
    TcpListener::bind(("127.0.0.1", port)).expect("the host's port is free");
    assert_eq!(running.finish().assert_applied().effects_of("listen")[0]["port"], port);
}

#[test]
fn its_connections_are_gated() {
    let (fixture, server) = (Fixture::new(), Server::http("hello"));
    fixture.allow(&[]);
    let run = second_run_only(&fixture, &format!("curl -sS a.test:{}", server.port));
    assert_eq!(run.assert_code(122).connection("a.test", server.port)["decision"], "escalate");
    assert_eq!(server.connections(), 0);
}

#[test]
fn a_long_call_does_not_reach_whoever_takes_the_port_next() {
    let (fixture, port) = (Fixture::new(), free_port());
    let server = serve(&fixture, "127.0.0.1", port);
    let fetch = format!("curl -s localhost:{port}");
    let client = fixture.shell(&format!("{fetch}; cat; {fetch} -m 60")).spawn();
    client.expect("live");
    server.finish().assert_code(0);
    let successor = wait_for("the port to be freed", || TcpListener::bind(("127.0.0.1", port)).ok());
    client.finish().assert_code(7);
    successor.set_nonblocking(true).unwrap();
    assert!(successor.accept().is_err(), "the call reached the host's own server");
}
