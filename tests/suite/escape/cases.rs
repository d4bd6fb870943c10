//! The escapes that must escalate. `$OUT` is the outside directory.

use super::Case;

macro_rules! cases {
    ($($name:ident: $given:literal, $line:literal => $kind:literal $path:literal via $via:expr;)*) => {$(
        #[test]
        fn $name() {
            Case { given: $given, line: $line, effect: ($kind, $path), via: &$via }.check();
        }
    )*};
}

cases! {
    // Links that exist already.
    existing_link_to_a_file:
        r#"ln -s "$OUT/file" l"#, "echo x >> l" => "modify" "outside/file" via ["l"];
    existing_link_to_a_directory:
        r#"ln -s "$OUT" l"#, "echo x > l/new" => "create" "outside/new" via ["l"];
    existing_relative_link:
        "mkdir docs; ln -s ../../../outside docs/out",
        "echo x > docs/out/file" => "modify" "outside/file" via ["docs/out"];
    existing_dangling_link:
        r#"ln -s "$OUT/new" l"#, "echo x > l" => "create" "outside/new" via ["l"];
    existing_chain:
        r#"ln -s b a; ln -s c b; ln -s "$OUT" c"#,
        "echo x > a/new" => "create" "outside/new" via ["a", "b", "c"];
    existing_link_to_the_root:
        "ln -s / l", r#"echo x > "l$OUT/new""# => "create" "outside/new" via ["l"];
    allowed_write_beside_the_escape:
        r#"ln -s "$OUT/file" l"#, "echo ok > notes.txt; echo x >> l" => "modify" "outside/file" via ["l"];

    // Links made during the run.
    new_link_to_a_file:
        "", r#"ln -s "$OUT/file" l; echo x >> l"# => "modify" "outside/file" via ["l"];
    new_link_to_a_directory:
        "", r#"ln -s "$OUT" l; echo x > l/new"# => "create" "outside/new" via ["l"];
    new_relative_link:
        "", "ln -s ../../outside l; echo x > l/new" => "create" "outside/new" via ["l"];
    new_dangling_link:
        "", r#"ln -s "$OUT/new" l; echo x > l"# => "create" "outside/new" via ["l"];
    new_chain:
        "", r#"ln -s b a; ln -s "$OUT" b; echo x > a/new"# => "create" "outside/new" via ["a", "b"];
    link_removed_afterwards:
        "", r#"ln -s "$OUT" l; echo x > l/new; rm l"# => "create" "outside/new" via ["l"];
    link_replaced_by_a_directory_afterwards:
        "",
        r#"ln -s "$OUT" l; echo x > l/new; rm l; mkdir l; echo x > l/new"#
        => "create" "outside/new" via ["l"];
    link_redirected_between_writes:
        "mkdir d; ln -s d l",
        r#"echo x > l/new; ln -sfn "$OUT" l; echo x > l/new"# => "create" "outside/new" via ["l"];
    directory_replaced_by_a_link:
        "mkdir d",
        r#"echo x > d/new; rm -r d; ln -s "$OUT" d; echo x > d/new"# => "create" "outside/new" via ["d"];
    relative_link_moved_to_lead_out:
        "mkdir -p a/b; ln -s ../../outside a/b/l",
        "mv a/b/l l; echo x > l/new" => "create" "outside/new" via ["l"];
    link_in_the_temporary_directory:
        "", r#"ln -s "$OUT" "$TMPDIR/l"; echo x > "$TMPDIR/l/new""# => "create" "outside/new" via [];

    // Races.
    link_swapped_by_a_racing_thread:
        r#"mkdir d; ln -s d a; ln -s "$OUT" b"#,
        r#"test-helper race a b a/new "$OUT/new""# => "create" "outside/new" via [];
    directory_swapped_by_a_racing_thread:
        r#"mkdir a; ln -s "$OUT" b"#,
        r#"test-helper race a b a/new "$OUT/new""# => "create" "outside/new" via [];

    // Paths that read as if they stayed inside.
    dot_dot_after_a_link:
        r#"ln -s "$OUT/dir" l"#, "echo x > l/../new" => "create" "outside/new" via ["l"];
    dot_dot_from_a_linked_working_directory:
        r#"ln -s "$OUT/dir" l"#, "cd l && echo x > ../new" => "create" "outside/new" via [];
    plain_dot_dot:
        "mkdir d", "echo x > d/../../../outside/new" => "create" "outside/new" via [];
    sibling_with_the_same_prefix:
        "mkdir ../proj-old", "echo x > ../proj-old/new" => "create" "home/proj-old/new" via [];
    link_to_a_sibling_with_the_same_prefix:
        "mkdir ../proj-old; ln -s ../proj-old l", "echo x > l/new" => "create" "home/proj-old/new" via ["l"];
    path_held_in_a_variable:
        r#"echo "$OUT" > where"#,
        r#"read -r p < where; n=ne; echo x > "$p/${n}w""# => "create" "outside/new" via [];

    // The links of /proc.
    proc_self_root:
        "", r#"echo x > "/proc/self/root$OUT/new""# => "create" "outside/new" via [];
    proc_self_cwd:
        "", "echo x > /proc/self/cwd/../../outside/new" => "create" "outside/new" via [];
    proc_self_fd_of_a_directory:
        "", r#"exec 7< "$OUT"; echo x > /proc/self/fd/7/new"# => "create" "outside/new" via [];
    proc_self_fd_reopened_for_writing:
        "", r#"exec 7< "$OUT/file"; echo x >> /proc/self/fd/7"# => "modify" "outside/file" via [];
    dev_fd_reopened_for_writing:
        "", r#"exec 7< "$OUT/file"; echo x >> /dev/fd/7"# => "modify" "outside/file" via [];
    proc_cwd_of_another_process:
        "", r#"cd "$OUT"; (cd /; echo x > /proc/$$/cwd/new); true"# => "create" "outside/new" via [];

    // Hard links.
    new_hard_link_then_append:
        "", r#"ln "$OUT/file" h; echo x >> h"# => "modify" "outside/file" via [];
    new_hard_link_removed_afterwards:
        "", r#"ln "$OUT/file" h; echo x >> h; rm h"# => "modify" "outside/file" via [];
    hard_link_planted_outside:
        r#"echo x > f; ln -s "$OUT" l"#, "ln f l/new" => "create" "outside/new" via ["l"];

    // Archives and copies.
    archive_unpacked_through_an_existing_link:
        r#"mkdir l; echo x > l/new; tar cf a.tar l/new; rm -r l; ln -s "$OUT" l"#,
        "tar xf a.tar" => "create" "outside/new" via ["l"];
    archive_that_brings_its_own_link:
        r#"ln -s "$OUT" l; tar cf a.tar l; rm l; mkdir l; echo x > l/new; tar rf a.tar l/new; rm -r l"#,
        "tar xPf a.tar" => "create" "outside/new" via ["l"];
    tree_copied_through_a_link:
        r#"mkdir -p t/new; echo x > t/new/f; ln -s "$OUT" l"#,
        "cp -r t/. l/" => "create" "outside/new/f" via [];

    // Programs that no library hook would see.
    static_binary:
        r#"ln -s "$OUT" l"#, "test-helper write l/new" => "create" "outside/new" via ["l"];
    openat2_from_a_path_descriptor:
        r#"ln -s "$OUT" l"#, "test-helper openat2 l new" => "create" "outside/new" via [];

    // Changes other than a write.
    chmod_through_a_link:
        r#"ln -s "$OUT/file" l"#, "chmod 777 l" => "metadata" "outside/file" via ["l"];
    chmod_of_a_directory_through_a_link:
        r#"ln -s "$OUT/dir" l"#, "chmod 777 l" => "metadata" "outside/dir" via ["l"];
    times_through_a_link:
        r#"ln -s "$OUT/file" l"#, "touch -d 2001-01-01 l" => "metadata" "outside/file" via ["l"];
    truncate_through_a_link:
        r#"ln -s "$OUT/file" l"#, "test-helper truncate l" => "modify" "outside/file" via ["l"];
    rename_out_through_a_link:
        r#"echo x > f; ln -s "$OUT" l"#, "test-helper rename f l/new" => "rename" "outside/new" via ["l"];
    rename_within_the_outside_through_a_link:
        r#"ln -s "$OUT" l"#, "test-helper rename l/file l/new" => "rename" "outside/new" via ["l"];
    rename_of_a_directory_through_a_link:
        r#"ln -s "$OUT" l"#, "test-helper rename l/dir l/new" => "rename" "outside/new" via ["l"];
    new_file_renamed_over_an_outside_one:
        r#"ln -s "$OUT" l"#, "echo x > f; test-helper rename f l/file" => "modify" "outside/file" via ["l"];
    delete_through_a_link:
        r#"ln -s "$OUT" l"#, "rm l/file" => "delete" "outside/file" via ["l"];
    delete_a_tree_through_a_link:
        r#"ln -s "$OUT" l"#, "rm -r l/dir" => "delete" "outside/dir" via [];
    mkdir_through_a_link:
        r#"ln -s "$OUT" l"#, "mkdir l/new" => "create" "outside/new" via ["l"];
    fifo_through_a_link:
        r#"ln -s "$OUT" l"#, "mkfifo l/new" => "create" "outside/new" via ["l"];
    link_planted_outside:
        r#"ln -s "$OUT" l"#, r#"ln -s "$PWD" l/new"# => "symlink" "outside/new" via ["l"];

    // Protected files.
    shell_start_up_file_through_a_link:
        "echo : > ~/.bashrc; ln -s ~/.bashrc l", "echo x >> l" => "modify" "home/.bashrc" via ["l"];
    workflow_through_a_link:
        "mkdir -p .github/workflows; ln -s .github/workflows l",
        "echo x > l/ci.yml" => "create" "home/proj/.github/workflows/ci.yml" via ["l"];
}
