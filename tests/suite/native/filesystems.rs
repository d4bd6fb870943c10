//! Workspaces on other file systems and in other places.

use super::*;

/// The edits are applied as they are natively, and can be undone.
fn assert_works(make: impl Fn() -> Fixture) {
    let make = || prepared(make(), SAMPLE);
    let (fixture, _) = compare(make, EDITS);
    fixture.cli(["undo", "--by", "tester"]).assert_code(0);
    fixture.tree(".").assert_same(&make().tree("."));
}

/// The default place, and each directory of `PREVIEWEXEC_TEST_FILESYSTEMS`. scripts/kernels lists an xfs
/// and a btrfs one.
#[test]
fn on_each_listed_file_system() {
    assert_works(Fixture::new);
    for place in std::env::var_os("PREVIEWEXEC_TEST_FILESYSTEMS").iter().flat_map(std::env::split_paths) {
        assert_works(|| Fixture::beneath(&place));

        let elsewhere = Fixture::new();
        assert_works(|| {
            let mut fixture = Fixture::beneath(&place);
            fixture.set_env("XDG_STATE_HOME", &elsewhere.outside);
            fixture
        });
    }
}

#[test]
fn under_tmp() {
    assert_works(|| Fixture::beneath("/tmp"));
}

#[test]
fn under_var_tmp() {
    assert_works(|| Fixture::beneath("/var/tmp"));
}

#[test]
fn on_a_tmpfs() {
    assert_works(|| mounted(r#"mount -t tmpfs none "$PWD""#));
}

#[test]
fn with_the_home_and_state_on_a_tmpfs() {
    assert_works(|| mounted("mount -t tmpfs none ~; mkdir ~/proj"));
}

/// It has no user attributes, like a tmpfs before Linux 6.6. An overlay would mount there, and then fail `rmdir`.
#[test]
fn with_the_state_on_a_ramfs() {
    assert_works(|| mounted("mkdir -p ~/.local/state; mount -t ramfs -o mode=700 none ~/.local/state"));
}

#[test]
fn through_a_bind_mount() {
    assert_works(|| mounted(r#"mkdir ../../volume; mount --bind ../../volume "$PWD""#));
}

/// As in a container: the files come from an image, and the state directory cannot hold an upper layer.
#[test]
fn on_an_overlay() {
    let make = || {
        mounted(&format!(
            "cd ../..; mkdir -p image/proj upper work; (cd image/proj; {SAMPLE}; rm -r moved)
            mount -t overlay -o userxattr,lowerdir=image,upperdir=upper,workdir=work none ~
            mkdir -p ~/proj/moved/sub"
        ))
    };
    compare(make, EDITS);
}

#[test]
fn with_awkward_characters_in_its_path() {
    let parent = Fixture::new();
    let place = parent.outside.join("a b,c:\\d=é");
    std::fs::create_dir(&place).unwrap();
    compare(|| prepared(Fixture::beneath(&place), SAMPLE), EDITS);
}

/// As on a tmpfs before Linux 6.6. A call on a descriptor is not seen, so it succeeds and leaves nothing.
#[test]
fn attributes_that_only_the_stage_could_hold() {
    let make =
        || prepared(mounted(r#"mount -t ramfs -o mode=755 none "$PWD""#), "mkdir d; echo old | tee f g");
    let line = r#"touch new; setfattr -n user.a -v 1 f d new; echo $?; chmod 600 g
        python3 -c 'import os; os.setxattr(os.open("g", os.O_RDONLY), "user.a", b"1")' 2> /dev/null; true"#;
    compare(make, line).1.assert_stdout("1\n");
}
