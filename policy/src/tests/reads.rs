use super::*;
use crate::Decision;
use crate::Ground::{Allowed, Denied, Hidden, OutsideScope};
use crate::defaults::credentials::redact;

#[test]
fn all_but_credential_stores_may_be_read() {
    let main = main_under("");
    let hidden = "~/.ssh/id_ed25519 ~/.ssh/keys/a.pub ~/.aws/credentials ~/.netrc ~/.config/gh/hosts.yml
        ~/.cargo/credentials.toml ~/.docker/config.json ~/.m2/settings.xml ~/.gnupg/x ~/.kube/config";
    assert_reads(&main, hidden, Hidden);
    let open = "~/.ssh/config ~/.ssh/known_hosts ~/.ssh/id_ed25519.pub ~/.gitconfig ~/.cargo/config.toml
        ~/.awsome .env .venv/cacert.pem /etc/passwd ~/.config/previewexec/policy.toml";
    assert_reads(&main, open, Allowed);
    assert_reads(&main, "~/.local/state/previewexec/ledger", Denied);
}

#[test]
fn only_a_rule_that_names_a_store_lifts_it_and_none_beats_deny() {
    let main = main_under(
        "[agents.main]\nread = ['~', '~/.k*', '~/.aws/', '~/.ssh/deploy']\n[deny]\nread = ['~/.aws/prod']",
    );
    assert_reads(&main, "~/.aws/config ~/.ssh/deploy", Allowed);
    assert_reads(&main, "~/.kube/config ~/.ssh/id_rsa", Hidden);
    assert_reads(&main, "~/.aws/prod", Denied);
    let remedy = |at| main.remedy(Subject::Read(&path(at)));
    assert_eq!(remedy("~/.kube/config").unwrap(), "read = [\"~/.kube\"] under [agents.main]");
    assert_eq!(remedy("~/.ssh/id_rsa").unwrap(), "read = [\"~/.ssh/id_rsa\"] under [agents.main]");
    assert_eq!(remedy("~/.aws/prod"), None);
}

#[test]
fn a_confined_agent_reads_its_own_paths_and_the_systems() {
    let agent =
        policy("[agents.a]\nconfine_reads = true\nread = ['docs']\nwrite = ['src/api']").permissions("a");
    assert_reads(
        &agent,
        "docs/a src/api/b src /usr/bin/cat /etc/hosts ~/.gitconfig ~/.rustup/x /tmp/new",
        Allowed,
    );
    assert_reads(&agent, "src/db/c README.md ~/notes /srv/data", OutsideScope);
    assert_eq!(check(&agent, Subject::Read(&path("README.md"))).decision, Decision::Deny);
    assert!(agent.hiding().guard_reads);
}

#[test]
fn reads_are_guarded_only_where_covers_cannot_do() {
    let guards = |rule: &str| main_under(&format!("[deny]\nread = ['{rule}']")).hiding().guard_reads;
    assert!(!main_under("").hiding().guard_reads && guards("~/missing/**"));
    assert!(guards("**/.env") && guards("~/*.key") && guards(".env"));
    assert_eq!(main_under("").hiding().hide, [places().state_dir]);
}

#[test]
fn settings_keep_their_other_lines() {
    let redacted = |text: &str| String::from_utf8(redact(text.as_bytes())).unwrap();
    let npmrc = "registry=https://u:pw@r.test/\r\n//r.test:8443/:_authToken=${NPM_TOKEN}\r\n_auth = dTpw\r\n\
                 ; //r.test/:_password=old\nalways-auth=true\nsave-exact=true\nkey=\"-----BEGIN\"\n//r.test/:_authtoken=t";
    assert_eq!(
        redacted(npmrc).replace('\r', ""),
        "registry=https://r.test/\n\n\nalways-auth=true\nsave-exact=true\n"
    );
    assert_eq!(redacted("nodeLinker: pnp\n  npmAuthToken: \"a=b\"\n"), "nodeLinker: pnp\n");
    assert_eq!(
        redacted("signing.password=a\\\n  b\norg.gradle.daemon=false\nrepoPassword=x\n"),
        "org.gradle.daemon=false\n"
    );
    assert_eq!(redacted("a.password=a\\\r\n  b\r\nc=d\r\n").trim(), "c=d");
}

#[test]
fn variables_that_look_like_credentials_are_withheld() {
    let main = main_under("[agents.main]\nenv = ['DATABASE_PASSWORD', 'CI_*']\n[deny]\nenv = ['INTERNAL_*']");
    let assert_variables = |variables: &str, expected| {
        for variable in variables.split_whitespace() {
            let (name, value) = variable.split_once('=').unwrap_or((variable, "x"));
            assert_ground(&main, Subject::Env { name: name.as_ref(), value: value.as_ref() }, expected);
        }
    };
    let withheld =
        "GITHUB_TOKEN aws_secret_access_key OPENAI_API_KEY PGPASSWORD npm_config__authToken SSH_AUTH_SOCK
        GOOGLE_APPLICATION_CREDENTIALS MYSQL_PWD DATABASE_URL=postgres://u:p@db/x DSN=Server=a;Password=b";
    assert_variables(withheld, Hidden);
    let kept = "PWD OLDPWD GIT_AUTHOR_NAME GIT_CONFIG_KEY_0 TOX_TESTENV_PASSENV COREPACK_INTEGRITY_KEYS SSL_CERT_FILE
        GIT_SSL_KEY=/etc/k.pem TOKENIZERS_PARALLELISM MAX_TOKENS KEYBOARD REPO=ssh://git@example.test:22/a@b
        DATABASE_PASSWORD CI_JOB_TOKEN";
    assert_variables(kept, Allowed);
    assert_variables("PREVIEWEXEC_LEASE INTERNAL_HOST", Denied);
}
