//! Owners and groups, as seen from a user namespace.

use super::*;

/// A group other than the caller's primary one. scripts/test gives its ordinary user one; a user who has
/// none can share nothing through a group, and gets the primary one.
fn other_group() -> u32 {
    let own = rustix::process::getgid();
    let others = rustix::process::getgroups().unwrap().into_iter().find(|group| *group != own);
    if is_root() { 42421 } else { others.unwrap_or(own).as_raw() }
}

#[test]
fn the_caller_keeps_its_ids() {
    same_as_native("touch old", "touch new; id -u; id -g; stat -c %u:%g old new ~");
}

#[test]
fn a_thread_keeps_the_cores_that_another_gives_it() {
    let script = "import os, threading
def read():
    while True: os.close(os.open('f', 0)); opened.set()
opened, cores = threading.Event(), sorted(os.sched_getaffinity(0))
reader = threading.Thread(target=read, daemon=True); reader.start(); wrong = 0
for given in [cores[:1], cores, cores[-1:]] * 100:
    os.sched_setaffinity(reader.native_id, given); opened.clear(); opened.wait()
    wrong += os.sched_getaffinity(reader.native_id) != set(given)
print(wrong)";
    let fixture = prepared(Fixture::new(), "touch f");
    // The supervisor then opens each file, and hands it over.
    fixture.policy("[deny]\nread = [\"**/.env\"]\n");
    fixture.wrapped(["python3", "-c", script]).run().assert_stdout("0\n");
}

#[test]
fn an_archive_of_another_owner_unpacks() {
    let given = "echo a > f; tar cf ../a.tar --owner 1234 --group 2345 --numeric-owner f; rm f";
    same_as_native(given, "tar xf ../a.tar; stat -c %u:%g f");
}

#[test]
fn foreign_files_do_not_look_like_the_callers() {
    let given = if is_root() { "touch f; chown 3000000000:3000000000 f" } else { "ln -s /etc/passwd f" };
    same_as_native(given, "touch made; test ! -O f");
}

#[test]
fn acls_that_name_others_are_shown_set_copied_and_moved() {
    let given = format!(
        "mkdir -p d/s; for f in d/s/f shared edited plain; do echo old > $f; done; chgrp {0} shared
         setfacl -m u:5:rwx,g::-,g:{0}:r d/s d/s/f shared edited; setfacl -dm u:6:r d/s",
        other_group()
    );
    for line in [
        "mv d e; touch e/s/new",
        "cp -a d copy; cp -p edited twin",
        "sed -i s/old/new/ edited; echo more >> shared",
        "setfacl -m u:7:rw plain edited; setfacl -dm g:8:rx d; touch d/new; stat -c %a plain",
        r#"t=$(mktemp); setfacl -m u:7:r "$t"; mv "$t" from-tmp"#,
    ] {
        same_as_native(&given, &format!("set -e; {line}; find . | sort | xargs getfacl -nc"));
    }
}

#[test]
fn entries_of_another_group_lose_it_and_their_attributes_as_they_do_natively() {
    let given = format!(
        "mkdir -p d/s; echo old > d/f; chgrp -R {} d; setfacl -m u:5:r d/f d/s; setfattr -n user.a -v 1 d/f d/s",
        other_group()
    );
    for line in [
        "setfacl -b d/f d/s",
        "setfattr -x user.a d/f d/s",
        "chgrp -R $(id -g) d",
        "mv d e; setfacl -m u:7:r e/f; setfacl -b e/s",
        "setfacl -m u:7:r d/f; mv d e",
        "mv d e; chgrp $(id -g) e/f e/s",
    ] {
        Disk::Home.same_as_native_and_undone(&given, line);
    }
}

#[test]
fn git_still_checks_ownership() {
    let (fixture, _) =
        same_as_native("git init -q", "touch f; git status --short; ! git config safe.directory");
    if is_root() {
        fixture.setup("chown -R 1234 .");
        fixture.sh("touch g; git status").assert_code(128).assert_stderr_has("dubious ownership");
    }
}

#[test]
fn ssh_accepts_the_system_configuration() {
    let (_, run) = same_as_native(
        "echo 'Port 2222' > ../config",
        "touch made; ssh -G git.test; ssh -F ../config -G git.test",
    );
    run.assert_stdout_has("port 2222");
}

#[test]
fn a_directory_of_another_group_takes_writes() {
    let given = format!("mkdir -p shared/sub; echo a > shared/sub/f; chgrp -R {} shared", other_group());
    same_as_native(&given, "touch shared/x; echo b >> shared/sub/f; cat shared/sub/f");
}

#[test]
fn a_group_shared_workspace() {
    let given = format!("chgrp {} .; chmod 2775 .; umask 002; {SAMPLE}", other_group());
    same_as_native(&given, &format!("umask 002; {EDITS}"));
}

/// The stage's file system hands out the inode numbers of the deleted files again.
#[test]
fn a_new_file_inherits_nothing_from_a_deleted_one_of_another_group() {
    let given = format!("touch old{{1..20}}; chgrp {} old*", other_group());
    same_as_native(&given, "for n in {1..20}; do echo x >> old$n; rm old$n; touch new$n; done");
}

#[test]
fn a_group_shared_repository() {
    let given = format!(
        "chgrp {} .; chmod 2775 .; git init -q --shared; git commit -qm one --allow-empty",
        other_group()
    );
    let (fixture, _) =
        same_as_native(&given, "echo a > f; git add f; git commit -qm two; git log --format=%s");
    assert_eq!(fixture.setup(&format!("git fsck; find . ! -gid {}", other_group())), "");
}

#[test]
fn a_file_is_given_to_another_group() {
    same_as_native("touch old", &format!("touch new; chgrp {} old new", other_group()));
}

#[test]
fn a_later_change_of_group_stops_an_undo() {
    let fixture = Fixture::new();
    fixture.sh("mkdir d; touch d/f").assert_applied();
    fixture.setup(&format!("chgrp {} d/f", other_group()));
    let is_another = other_group() != rustix::process::getgid().as_raw();
    fixture.cli(["undo"]).assert_code(if is_another { 123 } else { 0 });
}

#[test]
fn a_rewritten_or_copied_file_keeps_its_other_group() {
    let given = format!("mkdir d; echo a | tee f g > d/f; chgrp -R {} f g d", other_group());
    let line = "sed -i s/a/b/ f; cp -p g h; cp -p /etc/passwd system; cat f h";
    let (fixture, run) = same_as_native(&given, line);
    assert_eq!(run.report()["distortions"], serde_json::json!([]));
    fixture.live("sed -i s/b/c/ f; cp -p f i").assert_applied();
    let copied = fixture.sh("cp -a d e");
    let lost = fixture.setup(&format!("find f h i e ! -gid {}", other_group()));
    if !lost.is_empty() {
        assert_eq!(lost, "e\n");
        distortion(&copied, "lost-group");
    }
}

#[test]
fn var_tmp_takes_new_files_and_keeps_its_owner() {
    let fixture = Fixture::new();
    let before = fixture.setup("stat -c '%a %u:%g' /var/tmp /tmp");
    let run = fixture.sh("f=$(mktemp -p /var/tmp); echo x > $f; echo -n $f");
    assert_eq!(fixture.read(&run.assert_applied().stdout), "x\n");
    std::fs::remove_file(&run.stdout).unwrap();
    assert_eq!(fixture.setup("stat -c '%a %u:%g' /var/tmp /tmp"), before);
}

/// Root needs no set-user-id bit, so for root the program is previewed like any other.
#[test]
fn a_program_that_needs_privilege_is_named() {
    let fixture = Fixture::new();
    assert_eq!(fixture.setup("stat -Lc '%A %u' \"$(command -v su)\""), "-rwsr-xr-x 0\n");
    let run = fixture.sh("touch made; su -c true root");
    if is_root() {
        run.assert_ending(run.code, "allow", "applied");
    } else {
        run.assert_escalated().assert_stderr_has("privilege");
        assert!(!fixture.exists("made"));
    }
}
