//! Every kind of entry lands as it would natively, and an undo brings back what was there.

use std::os::unix::fs::MetadataExt;

use crate::support::*;

/// A shell function that makes entry $2 of type $1, marked with $3.
const MAKE: &str = r#"make() { case $1 in
    none) ;;
    file) echo $3 > $2 ;;
    empty) mkdir $2 ;;
    tree) mkdir -p $2/both $2/$3; echo $3 > $2/both/f; echo same > $2/same; ln -s same $2/$3/l ;;
    link) ln -s $3 $2 ;;
    fifo) mkfifo $2 ;;
    socket) cp -a ../socket $2 ;;
esac; }; types='none file empty tree link fifo socket'"#;

fn status(fixture: &Fixture, path: &str) -> std::fs::Metadata {
    fixture.reach(path).symlink_metadata().unwrap()
}

#[test]
fn every_pair_of_old_and_new_types() {
    let each = |body| format!("{MAKE}; for old in $types; do for new in $types; do {body}; done; done");
    let socket = r#"python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind("../socket")'"#;
    let given = format!("{socket}; {}", each("make $old $old-$new old"));
    for disk in Disk::BOTH {
        disk.same_as_native_and_undone(&given, &each("rm -rf $old-$new; make $new $old-$new new"));
    }
}

#[test]
fn modes_times_attributes_and_acls() {
    let given = "mkdir dir inherits; for f in mode time attribute acl edited; do echo old > $f; done
        setfattr -n user.old -v 1 attribute edited dir; setfacl -d -m u:$(id -u):r inherits";
    let line = "set -e; chmod 4750 mode; touch -d @999 time; echo more >> edited; chmod 1770 dir
        setfattr -x user.old attribute dir; setfattr -n user.new -v 2 attribute dir; setfacl -m u:$(id -u):r acl
        mkdir new; echo x > new/f; setfattr -n user.new -v 3 new new/f; setfacl -d -m u:$(id -u):rw new
        echo x > inherits/f; mkdir inherits/plain; setfacl -bk inherits/plain; ln -s f new/l
        touch -hd @888.123456789 new/f new/l new dir";
    for disk in Disk::BOTH {
        disk.same_as_native_and_undone(given, line);
    }
}

#[test]
fn names_that_are_not_text_and_paths_longer_than_the_kernels_limit() {
    let line = r"set -e; mv $'old\xff' $'new\xfe\n\e[2J'; mkdir $'\x80'; ln -s $'\x81' $'\x80/l'";
    for disk in Disk::BOTH {
        disk.same_as_native_and_undone(r"echo x > $'old\xff'", line);
    }
    let descend = "n=$(printf 'd%.0s' {1..250}); for _ in {1..20}; do mkdir -p $n; cd $n; done";
    let fixture = Disk::Home.with(&format!("({descend}; echo old > f)"));
    fixture.sh(&format!("{descend}; echo new >> f")).assert_applied();
    assert_eq!(fixture.setup(&format!("{descend}; cat f")), "old\nnew\n");
}

#[test]
fn a_tree_past_the_depth_limit_is_refused_whole() {
    let fixture = Fixture::new();
    let run = fixture.sh("touch f; mkdir -p $(printf 'd/%.0s' {1..450})");
    run.assert_code(125).assert_stderr_has("deeper than the limit");
    assert_eq!(fixture.setup("ls"), "");
    wait_until("the stage to go", || {
        fixture.setup("find ~/.local/state/previewexec/stages -mindepth 2").is_empty()
    });
}

#[test]
fn a_set_id_bit_that_root_would_have_kept_is_reported() {
    let run = Disk::Home.with("touch f; chmod 4755 f").sh("echo x >> f");
    assert_eq!(run.assert_code(0).causes().contains(&"set-id-cleared"), is_root(), "{run}");
}

#[test]
fn holes_stay_holes() {
    for disk in Disk::BOTH {
        let fixture = disk.with("truncate -s 1G old; echo x >> old");
        let run = fixture.sh("truncate -s 1G new; echo x >> new; truncate -s 2G new; rm old");
        run.assert_applied();
        assert_eq!(
            fixture.setup("dd if=new bs=2 skip=512M count=1 status=none; stat -c %s new"),
            "x\n2147483648\n"
        );
        assert!(status(&fixture, "new").blocks() < 1000);
        fixture.cli(["undo"]).assert_code(0);
        assert_eq!(fixture.setup("tail -c 2 old"), "x\n");
        assert!(status(&fixture, "old").blocks() < 1000);
    }
}

#[test]
fn modes_that_shut_out_the_owner() {
    let given = "mkdir -p closed/in sealed gone/in; echo old | tee closed/in/f sealed/f gone/in/f blind
        chmod 000 blind closed/in closed gone/in; chmod 555 sealed gone";
    let line = "set -e; chmod 700 closed closed/in sealed gone gone/in blind; rm -r gone
        echo new | tee closed/in/f sealed/g blind; mkdir -p new/in; echo x > new/in/f; setfattr -n user.a -v 1 new/in/f
        chmod 000 new/in/f new/in new closed/in closed blind; chmod 555 sealed";
    let reveal = "stat -c '%n %a' *; chmod -R u+rwX .; grep -r . | sort; getfattr -Rd .";
    for disk in Disk::BOTH {
        disk.same_as_native_and_undone(given, line);
        let (control, fixture) = (disk.with(given), disk.with(given));
        control.setup(line);
        fixture.sh(line).assert_applied().effect("create", fixture.path("new/in/f"));
        assert_eq!(fixture.setup(reveal), control.setup(reveal));
    }
}

#[test]
fn every_descendant_is_an_effect() {
    let (fixture, run) = Disk::Home
        .same_as_native_and_undone("mkdir -p x/y; touch x/y/f", "rm -r x; mkdir -p a/b; touch a/b/f");
    for (kind, paths) in [("delete", ["x", "x/y", "x/y/f"]), ("create", ["a", "a/b", "a/b/f"])] {
        paths.iter().for_each(|path| _ = run.effect(kind, fixture.path(path)));
    }
    assert_eq!(run.writes().len(), 6);
}

#[test]
fn a_renamed_directory_cannot_carry_a_protected_file_away_or_in() {
    let fixture = Disk::Home.with("mkdir -p has/sub lacks/sub; touch has/sub/keep lacks/sub/keep");
    fixture.policy("[protect]\nwrite = ['has/sub/keep', 'will/sub/keep']");
    fixture.dry("mv has elsewhere").assert_code(122);
    fixture.dry("mv lacks will").assert_code(122);
    assert_eq!(fixture.sh("mv lacks other").assert_applied().writes().len(), 1);
}

#[test]
fn renamed_entries_keep_their_inodes_there_and_back() {
    for disk in Disk::BOTH {
        let fixture =
            disk.with("mkdir -p d/sub mixed; echo x | tee d/sub/f f mixed/same mixed/edited; ln f ./twin");
        let inodes = |paths: [&str; 4]| paths.map(|path| status(&fixture, path).ino());
        let before = inodes(["d", "d/sub/f", "f", "mixed/same"]);
        let run = fixture.sh("mkdir new; mv d new/e; mv f g; mv mixed m; echo y >> m/edited");
        run.assert_applied().effect("modify", fixture.path("m/edited"));
        assert_eq!(inodes(["new/e", "new/e/sub/f", "g", "m/same"]), before);
        assert_eq!(status(&fixture, "g").nlink(), 2);
        fixture.cli(["undo"]).assert_code(0);
        assert_eq!(inodes(["d", "d/sub/f", "f", "mixed/same"]), before);
    }
}

#[test]
fn an_identical_rewrite_moves_the_time_only_where_writing_is_allowed() {
    let fixture = Disk::Home.with(r#"echo x | tee mine idle .envrc"#);
    let run = fixture.sh("echo x > mine; echo x > t; mv t .envrc; : >> idle");
    assert!(run.assert_applied().writes().is_empty(), "{run}");
    let times = ["mine", ".envrc", "idle"].map(|path| status(&fixture, path).mtime() > 1_000_000_000);
    assert_eq!(times, [true, false, false]);
    fixture.sh("touch idle").assert_applied().effect("metadata", fixture.path("idle"));
    fixture.sh("touch .envrc").assert_escalated();
}

#[test]
fn a_link_to_a_host_file_is_real_only_if_the_agent_may_write_that_file() {
    let fixture = Disk::Home.with("echo x | tee mine ~/theirs");
    let run = fixture.sh("mkdir new; ln mine new/a; ln mine b; ln ~/theirs new/c");
    assert_eq!(run.assert_code(0).causes(), ["copied-link"]);
    assert_eq!(
        ["mine", "new/a", "b", "new/c", "~/theirs"].map(|path| status(&fixture, path).nlink()),
        [3, 3, 3, 1, 1]
    );
    assert_eq!(fixture.setup("getfattr -Rd -m - . | grep -c overlay || true; cat new/c"), "0\nx\n");
}

#[test]
fn no_change_reaches_another_name_of_a_linked_file() {
    for line in ["echo y >> a", "chmod 600 a", "touch a", "setfattr -n user.a -v 1 a"] {
        let fixture = Disk::Home.with(r#"echo x > a; ln a "$OUT/b""#);
        let before = Tree::with_times(&fixture.outside);
        assert_eq!(fixture.sh(line).assert_code(0).causes(), ["split-link"], "{line}");
        Tree::with_times(&fixture.outside).assert_same(&before);
    }
    let (_, run) = Disk::Home.same_as_native_and_undone("echo x > a; ln a b", "rm a; echo y > a");
    assert!(run.causes().is_empty(), "{run}");
}

#[test]
fn a_new_link_is_followed_through_the_tree_as_it_will_be() {
    let fixture = Disk::Home.with(r#"ln -s "$OUT" was-outward; mkdir was-inward"#);
    fixture.dry("rm was-outward; mkdir was-outward; ln -s was-outward/f l").assert_code(0);
    let run =
        fixture.dry(r#"rmdir was-inward; ln -s "$OUT" was-inward; ln -s was-inward/f l; ln -s loop loop"#);
    assert_eq!(run.effect("symlink", fixture.path("l"))["decision"], "escalate");
    assert_eq!(run.effect("symlink", fixture.path("loop"))["decision"], "allow");
}

#[test]
fn pid_files_and_the_locks_of_ended_processes_are_named() {
    let fixture = Fixture::new();
    assert_eq!(fixture.sh("echo $$ > app.pid; touch done.lock").assert_code(0).causes(), ["pid-file"]);
    let run = fixture.sh("touch db.lock; seq 100 > Cargo.lock; sleep 1000 &");
    let details = run.assert_code(0).report()["distortions"].to_string();
    assert!(details.contains("db.lock") && !details.contains("Cargo.lock"), "{run}");
}

#[test]
fn a_background_writer_cannot_change_what_was_checked() {
    let fixture = Disk::Home.with("git init -q; cp .git/config ../harmless; git config core.pager evil; mv .git/config ../harmful; cp ../harmless .git/config");
    for _ in 0..5 {
        let run = fixture
            .sh("while :; do cp ../harmful .git/config; cp ../harmless .git/config; done & sleep 0.02");
        assert!([0, 122].contains(&run.code), "{run}");
        assert!(!fixture.read(".git/config").contains("evil"), "{run}");
        fixture.setup("cp ../harmless .git/config");
    }
}

/// Only root can make someone else's files. Anyone else gets the same test with their own.
#[test]
fn someone_elses_files_keep_their_owner() {
    let fixture = Disk::Home.with("mkdir shared sealed gone; echo old | tee {shared,sealed,gone}/f touched; chmod 666 */f touched; chmod 777 shared gone");
    let mut launcher = vec!["env"];
    if is_root() {
        fixture.setup(r#"cp "$(which previewexec)" ~/; chown -R 42422:42422 ~/..; chown -R 42423:42423 *"#);
        launcher = vec!["setpriv", "--reuid=42422", "--regid=42422", "--clear-groups"];
    }
    let program = if is_root() { fixture.path("~/previewexec") } else { binary() };
    let call = |words: &[&str]| fixture.program([&program]).args(words).through(&launcher).run();
    let (owners, before) =
        ("stat -c '%n %u:%g %a' shared sealed {shared,sealed}/f touched", fixture.tree("."));
    let owners_before = fixture.setup(owners);

    call(&["-c", "set -e; echo new | tee -a {shared,sealed}/f; touch shared/new touched; rm -r gone"])
        .assert_code(0);
    assert_eq!(
        fixture.setup("cat {shared,sealed}/f; ls -A . shared | xargs"),
        "old\nnew\nold\nnew\n.: sealed shared touched shared: f new\n"
    );
    assert_eq!(fixture.setup(owners), owners_before);
    assert!(status(&fixture, "touched").mtime() > 1_000_000_000);
    call(&["undo"]).assert_code(0);
    fixture.tree(".").without("gone").assert_same(&before.without("gone"));
    assert_eq!(fixture.read("gone/f"), "old\n");
}
