//! Environment variables: which look like credentials, and which keep tools from calling home.

use std::ops::Range;

use super::lists;

/// Variables that switch off update checks and telemetry. Set each unless the caller has.
pub const QUIET_VARIABLES: &[(&str, &str)] = &[
    ("ASTRO_TELEMETRY_DISABLED", "1"),
    ("AZURE_CORE_COLLECT_TELEMETRY", "0"),
    ("CHECKPOINT_DISABLE", "1"),
    ("CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK", "1"),
    ("DENO_NO_UPDATE_CHECK", "1"),
    ("DOTNET_CLI_TELEMETRY_OPTOUT", "1"),
    ("DO_NOT_TRACK", "1"),
    ("GATSBY_TELEMETRY_DISABLED", "1"),
    ("GH_NO_UPDATE_NOTIFIER", "1"),
    ("HF_HUB_DISABLE_TELEMETRY", "1"),
    ("HOMEBREW_NO_ANALYTICS", "1"),
    ("NEXT_TELEMETRY_DISABLED", "1"),
    ("NG_CLI_ANALYTICS", "false"),
    ("NO_UPDATE_NOTIFIER", "1"),
    ("NUXT_TELEMETRY_DISABLED", "1"),
    ("PDM_CHECK_UPDATE", "false"),
    ("PIP_DISABLE_PIP_VERSION_CHECK", "1"),
    ("SAM_CLI_TELEMETRY", "0"),
    ("SCARF_ANALYTICS", "false"),
    ("STORYBOOK_DISABLE_TELEMETRY", "1"),
    ("TURBO_TELEMETRY_DISABLED", "1"),
    ("WRANGLER_SEND_METRICS", "false"),
    ("YARN_ENABLE_TELEMETRY", "0"),
    ("npm_config_update_notifier", "false"),
];

pub(crate) fn is_credential(name: &str, value: &[u8]) -> bool {
    let has = |text: &[u8]| value.windows(text.len()).any(|window| window.eq_ignore_ascii_case(text));
    let is_certificate_path =
        || value.starts_with(b"/") && name.split('_').any(|word| lists("CERT SSL TLS", word));
    (is_credential_name(name) && !is_certificate_path())
        || password_in_url(value).is_some()
        || (value.contains(&b'=') && has(b"password="))
        || (value.contains(&b':') && has(b"authorization:"))
        || (value.starts_with(b"-----") && has(b"PRIVATE KEY-----"))
}

pub(crate) fn is_credential_name(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let is_secret = |word: &str| {
        // By its end, since names such as PGPASSWORD and AUTHTOKEN run words together.
        ["TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "APIKEY"]
            .iter()
            .any(|end| word.ends_with(end))
            || matches!(word, "CREDENTIALS" | "CREDENTIAL" | "SECRETS")
    };
    let last = name.rsplit('_').next().unwrap_or("");
    name.split('_').any(is_secret)
        || matches!(last, "KEY" | "PASS" | "PAT" | "AUTH" | "JWT")
        || matches!(&*name, "SSH_AUTH_SOCK" | "SSHPASS" | "MYSQL_PWD" | "DOCKER_AUTH_CONFIG" | "BW_SESSION")
}

/// The first URL's `user:password@`, or a `user@` so long that it must be a token.
pub(crate) fn password_in_url(text: &[u8]) -> Option<Range<usize>> {
    const SHORTEST_TOKEN: usize = 24;
    let starts =
        text.windows(3).enumerate().filter(|(_, window)| *window == b"://").map(|(index, _)| index + 3);
    starts.into_iter().find_map(|start| {
        let authority = text[start..].split(|byte| *byte == b'/' || byte.is_ascii_whitespace()).next()?;
        let user = &authority[..authority.iter().rposition(|byte| *byte == b'@')?];
        (user.contains(&b':') || user.len() >= SHORTEST_TOKEN).then(|| start..start + user.len() + 1)
    })
}
