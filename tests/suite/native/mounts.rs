//! Mounts in and around the workspace.

use super::*;

#[test]
fn a_submount_inside_the_workspace() {
    let make = || mounted("mkdir -p a/sub b; mount -t tmpfs none a/sub; echo s > a/sub/f; echo b > b/f");
    compare(make, "ls a/sub; echo x >> a/sub/f; echo y > a/sub/new; echo z >> b/f; cat a/sub/* b/f");
}

#[test]
fn entries_beside_a_submount() {
    let make = || prepared(mounted("mkdir sub; mount -t tmpfs none sub"), SAMPLE);
    compare(make, EDITS);
}

#[test]
fn a_working_directory_inside_a_submount() {
    let fixture = mounted("mkdir sub; mount -t tmpfs none sub; echo s > sub/f");
    let run = fixture.shell("pwd -P; ls; touch new").cwd("sub").run();
    run.assert_applied().assert_stdout(&format!("{}\nf\n", fixture.path("sub").display()));
    assert!(fixture.exists("sub/new"));
}

#[test]
fn a_submount_inside_the_home() {
    let fixture = mounted("mkdir -p ~/data ~/.cache; mount -t tmpfs none ~/data; echo d > ~/data/f");
    fixture.sh("cat ~/data/f > copy; mkdir ~/.cache/pip ~/.npm ~/.npm/_logs").assert_applied();
    assert_eq!(fixture.read("copy"), "d\n");
    assert!(fixture.exists("~/.npm/_logs"));

    let run = fixture.sh("echo e >> ~/data/f");
    assert_eq!(fixture.read("~/data/f"), "d\n");
    approve(&fixture, &run);
    assert_eq!(fixture.read("~/data/f"), "d\ne\n");
}

#[test]
fn a_mount_point_with_awkward_characters() {
    let make = || mounted(r#"d=$'a b,c:d\\e\nf'; mkdir "$d"; mount -t tmpfs none "$d"; echo s > "$d/f""#);
    compare(make, "echo x >> a*/f; cat a*/f");
}

#[test]
fn a_file_mounted_in_the_workspace_stays_visible() {
    let make = || mounted("echo mounted > ../source; touch f; mount --bind ../source f");
    compare(make, "cat f > copy");
}

#[test]
fn a_read_only_submount_stays_read_only() {
    compare(|| mounted("mkdir sub; mount -t tmpfs -o ro none sub"), "touch made; ! touch sub/f");
}

#[test]
fn a_namespace_mount_does_not_confuse_the_plan() {
    let fixture = mounted("touch ~/ns; unshare --uts=$HOME/ns true");
    fixture.sh("echo x > f").assert_applied();
    assert_eq!(fixture.read("f"), "x\n");
}
