//! What toolchains expect of temporary files, devices and local IPC.

use super::*;

fn python(program: &str) -> Run {
    same_as_native("", &format!("python3 -c '{program}'")).1
}

#[test]
fn files_move_and_link_across_directories() {
    same_as_native(
        "mkdir old",
        "mkdir s; touch f; ln f s/g; test-helper rename f old/f; test-helper rename s old/s",
    );
}

#[test]
fn temporary_files_work_with_and_without_tmpdir() {
    let fixture = Fixture::new();
    let line = r#"set -e; d=$(mktemp -d); touch "$d/x"; f=$(mktemp -p /tmp); rm -r "$d" "$f""#;
    fixture.sh(line).assert_applied();
    fixture.shell(line).env_remove("TMPDIR").run().assert_applied();
}

#[test]
fn a_process_pool_works_and_shared_memory_is_no_effect() {
    let run = python(r#"import multiprocessing as m; print(m.Pool(2).map(abs, [-1]))"#);
    assert!(run.assert_stdout("[1]\n").writes().is_empty(), "{run}");

    let fixture = Fixture::new();
    let name = format!("/dev/shm/{}", fixture.root.file_name().unwrap().display());
    let run = fixture.sh(&format!("echo x > {name}; cat {name}"));
    assert!(run.assert_applied().assert_stdout("x\n").writes().is_empty(), "{run}");
    assert!(!fixture.exists(name));
}

#[test]
fn asyncio_wakes_through_its_socket_pair() {
    python("import asyncio; print(asyncio.run(asyncio.to_thread(int)))").assert_stdout("0\n");
}

#[test]
fn a_unix_socket_of_the_run_works() {
    python(
        r#"import os, socket
server, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
server.bind("s"); server.listen(); client.connect("s"); os.remove("s")
socket.send_fds(client, [b"hi"], [1]); print(socket.recv_fds(server.accept()[0], 2, 1)[0])"#,
    );
}

#[test]
fn locks_and_shared_maps_work() {
    same_as_native(
        "head -c 4 /dev/zero > data",
        r#"flock data bash -c '! flock -n data true' &&
        python3 -c 'import mmap; f = open("data", "r+b"); mmap.mmap(f.fileno(), 4)[:] = b"abcd"'"#,
    );
}

#[test]
fn a_sqlite_database_in_wal_mode_is_updated() {
    let open = r#"import sqlite3; db = sqlite3.connect("db", isolation_level=None)"#;
    let given =
        format!(r#"python3 -c '{open}; db.executescript("pragma journal_mode=wal; create table t(n)")'"#);
    let fixture = prepared(Fixture::new(), &given);
    fixture.sh(&format!(r#"python3 -c '{open}; db.execute("insert into t values (7)")'"#)).assert_applied();
    assert_eq!(
        fixture.setup(&format!(r#"python3 -c '{open}; print(*db.execute("select n from t"))'"#)),
        "(7,)\n"
    );
}

#[test]
fn node_starts_children() {
    same_as_native(
        "",
        r#"node -e 'console.log(require("child_process").spawnSync("echo", ["hi"]).output + "")'"#,
    );
}

#[test]
fn the_usual_devices_and_streams_work() {
    same_as_native(
        "",
        "touch made; echo x > /dev/null; head -c 3 /dev/zero | wc -c; head -c 3 /dev/urandom | wc -c; \
        echo a | cat /dev/stdin; cat <(echo b); (echo c > /dev/stdout) | cat; ! echo x 2> /dev/null > /dev/full",
    );
}

#[test]
fn output_can_be_reopened_by_name() {
    let fixture = Fixture::new();
    fixture.sh(r#"bash -c 'echo a > /dev/stderr' 2>&1 | cat"#).assert_applied().assert_stdout("a\n");
    fixture.setup("previewexec -c 'touch made; echo b >> /dev/stdout' >> \"$OUT/log\"");
    assert_eq!(fixture.read(fixture.outside.join("log")), "b\n");
}

#[test]
fn terminals_can_be_asked_and_made() {
    let line = "stty size < /dev/tty; script -qec 'test -t 0 && echo inner' /dev/null";
    let run = Fixture::new().shell(line).spawn_on_terminal().finish();
    run.assert_stdout_has("24 80").assert_stdout_has("inner").assert_code(0);
}

#[test]
fn a_device_that_is_not_shown_is_named() {
    let fixture = Fixture::new();
    let device =
        ["/dev/kmsg", "/dev/console", "/dev/core"].into_iter().find(|path| fixture.exists(path)).unwrap();
    let run = fixture.sh(&format!("touch made; : < {device}"));
    distortion(run.assert_code(1), device);
}

#[test]
fn a_device_node_that_only_root_could_make_is_named() {
    let fixture = Fixture::new();
    let run = fixture.sh("mknod null c 1 3");
    run.assert_code(1);
    assert!(!fixture.exists("null"));
    assert_eq!(run.stderr.contains("a device node cannot be made"), is_root(), "{run}");
}

#[test]
fn arguments_arrive_untouched() {
    Fixture::new().wrapped(["printf", "[%s]", "a!b", "", "x y"]).run().assert_stdout("[a!b][][x y]");
}

#[test]
fn a_nested_sandbox_that_must_mount_is_explained() {
    let fixture = Fixture::new();
    let line = "bwrap --dev-bind / / true";
    fixture.setup(line);
    let run = fixture.sh(line);
    assert_ne!(run.code, 0, "{run}");
    distortion(&run, "nested-sandbox");
    run.assert_stderr_has("sandbox");
}

#[test]
fn home_caches_take_writes_without_approval() {
    let fixture = Fixture::new();
    let files =
        ["~/.cache/go-build/00/a", "~/.cache/uv/sdists-v9/.git", "~/.cache/pip/x", "~/.m2/repository/x"];
    for file in files {
        fixture.sh(&format!("mkdir -p $(dirname {file}) && touch {file}")).assert_applied();
        assert!(fixture.exists(file));
    }
}
