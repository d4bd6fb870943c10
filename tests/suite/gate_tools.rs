//! Real clients, with no proxy variable, against real servers on loopback.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::sync::Mutex;

use crate::support::*;

/// Serves `$OUT`. Returns the server and its URL.
fn web(fixture: &Fixture, scheme: &str) -> (Running, String) {
    let mut call = fixture.program(["python3", "-uc", include_str!("support/web.py")]).cwd(&fixture.outside);
    if scheme == "https" {
        fixture.setup(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=a.test \
             -addext subjectAltName=DNS:a.test -keyout ~/server.pem -out ~/ca.pem; cat ~/ca.pem >> ~/server.pem",
        );
        call = call.args([fixture.path("~/server.pem")]);
    }
    fixture.write("~/connections", "");
    let server = call.spawn();
    server.expect("ready");
    let url = format!("{scheme}://a.test:{}", server.stdout().split(' ').next().unwrap());
    (server, url)
}

/// The line escalates and the server sees nothing; once `a.test` is allowed, it is applied.
#[track_caller]
fn refused_then_allowed(fixture: &Fixture, line: &str, connections: impl Fn() -> usize) -> Run {
    fixture.allow(&[]);
    let before = connections();
    let refused = fixture.sh(line);
    assert_eq!(refused.assert_escalated().effects_of("connect")[0]["host"], "a.test", "{refused}");
    assert_eq!(connections(), before);
    fixture.allow(&["a.test"]);
    let run = fixture.sh(line);
    run.assert_applied();
    run
}

fn counter(fixture: &Fixture) -> impl Fn() -> usize {
    || fixture.read("~/connections").lines().count()
}

fn clone_and_push(fixture: &Fixture, url: &str, connections: impl Fn() -> usize) {
    fixture.setup(
        r#"cd "$OUT"; git init -q -b main seed; echo one > seed/f; git -C seed add f; git -C seed commit -qm one
           git clone -q --bare seed r.git"#,
    );
    refused_then_allowed(fixture, &format!("git clone -q {url}/r.git c"), &connections);
    assert_eq!(fixture.read("c/f"), "one\n");
    let push =
        "cd c && git switch -qc topic && git commit -q --allow-empty -m two && git push -qu origin topic";
    refused_then_allowed(fixture, push, &connections);
    assert_eq!(fixture.setup(r#"git -C "$OUT/r.git" log --format=%s topic"#), "two\none\n");
    assert_eq!(fixture.setup("git -C c config branch.topic.remote"), "origin\n");
}

#[test]
fn git_over_http_and_https() {
    for scheme in ["http", "https"] {
        let mut fixture = Fixture::new();
        fixture.set_env("GIT_SSL_CAINFO", fixture.path("~/ca.pem"));
        let (_server, url) = web(&fixture, scheme);
        clone_and_push(&fixture, &url, counter(&fixture));
    }
}

#[test]
fn git_over_a_real_sshd() {
    let mut fixture = Fixture::new();
    // Both ends take the home directory from the password file, and sshd as root wants /run/sshd.
    let (uid, gid) = (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
    let home = fixture.home.display();
    fixture
        .write("~/passwd", format!("me:*:{uid}:{gid}::{home}:/bin/sh\nsshd:*:65534:65534::/:/bin/false\n"));
    fixture.mount("mount --bind ~/passwd /etc/passwd; mount -t tmpfs none /run; mkdir -m 755 /run/sshd");
    fixture.setup(
        r#"mkdir ~/.ssh ~/keys; for key in host user; do ssh-keygen -q -t ed25519 -N '' -f ~/keys/$key; done
           echo "pinned $(cat ~/keys/host.pub)" > ~/.ssh/known_hosts
           printf '%s\n' 'HostKeyAlias pinned' 'IdentityFile ~/keys/user' 'BatchMode yes' \
               'KexAlgorithms curve25519-sha256' > ~/.ssh/config
           printf '%s\n' "HostKey $HOME/keys/host" "AuthorizedKeysFile $HOME/keys/user.pub" 'StrictModes no' \
               "SetEnv PATH=$PATH" > ~/sshd_config"#,
    );
    let sshd =
        fixture.program(["bash", "-c", r#"exec "$(command -v sshd)" -i -f ~/sshd_config -E ~/sshd.log"#]);
    let sshd = Mutex::new(sshd.into_command());
    let server = Server::with(move |stream| {
        let copy = || OwnedFd::from(stream.try_clone().unwrap());
        let mut session = sshd.lock().unwrap().stdin(copy()).stdout(copy()).spawn().unwrap();
        session.wait().unwrap();
        let _ = stream.shutdown(std::net::Shutdown::Both);
    });
    let url = format!("ssh://a.test:{}{}", server.port, fixture.outside.display());
    clone_and_push(&fixture, &url, || server.connections());
}

#[test]
fn curl_python_and_node_over_tls() {
    let mut fixture = Fixture::new();
    for variable in ["CURL_CA_BUNDLE", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"] {
        fixture.set_env(variable, fixture.path("~/ca.pem"));
    }
    fixture.write(fixture.outside.join("page"), "hello\n");
    let (_server, url) = web(&fixture, "https");
    for line in [
        format!("curl -sS {url}/page"),
        format!(
            "python3 -c \"import urllib.request as r; print(r.urlopen('{url}/page').read().decode(), end='')\""
        ),
        format!("node -e \"fetch('{url}/page').then(r => r.text()).then(t => process.stdout.write(t))\""),
    ] {
        refused_then_allowed(&fixture, &line, counter(&fixture)).assert_stdout("hello\n");
    }
}

#[test]
fn nodes_own_resolver_and_many_fetches_at_once() {
    let (fixture, island) = Island::new();
    fixture.policy("[agents.main]\ndomains = [\"www.test\"]");
    let program = "const dns = require('dns/promises');
        (async () => {
            console.log(await dns.resolve4('other.test'), await dns.resolveSrv('_db._tcp.other.test').catch(e => e.code));
            const pages = Array.from({length: 50}, () => fetch('http://www.test').then(r => r.text()));
            console.log(new Set(await Promise.all(pages)));
        })()";
    let run = fixture.wrapped(["node", "-e", program]).run();
    run.assert_code(0).assert_stdout("[ '198.18.0.2' ] ENODATA\nSet(1) { '192.0.2.10' }\n");
    assert!(run.distortion("dns-record").contains("SRV"));
    assert!(!island.log(&fixture).contains("other.test"));
}

#[test]
fn java() {
    let (fixture, server) = (Fixture::new(), Server::http("hello"));
    fixture.write(
        "Get.java",
        "class Get { public static void main(String[] args) throws Exception {
            java.net.URI.create(args[0]).toURL().openStream().transferTo(System.out); } }",
    );
    fixture.setup("javac -J-XX:TieredStopAtLevel=1 -J-XX:-UsePerfData Get.java");
    let line = format!("java -XX:-UsePerfData Get http://a.test:{}/", server.port);
    refused_then_allowed(&fixture, &line, || server.connections()).assert_stdout("hello");
}

/// Enough of PostgreSQL's protocol to decline TLS, accept anyone and complete one command.
fn postgres(mut stream: TcpStream) -> io::Result<()> {
    let read = |stream: &mut TcpStream| {
        let mut length = [0; 4];
        stream.read_exact(&mut length)?;
        let mut body = vec![0; u32::from_be_bytes(length) as usize - 4];
        stream.read_exact(&mut body).map(|()| body)
    };
    while read(&mut stream)?.len() == 4 {
        stream.write_all(b"N")?;
    }
    stream.write_all(b"R\0\0\0\x08\0\0\0\0Z\0\0\0\x05I")?;
    stream.read_exact(&mut [0])?;
    read(&mut stream)?;
    stream.write_all(b"C\0\0\0\x0dDELETE 7\0Z\0\0\0\x05I")?;
    io::copy(&mut stream, &mut io::sink()).map(drop)
}

#[test]
fn psql() {
    let (fixture, server) = (Fixture::new(), Server::with(|stream| drop(postgres(stream))));
    let line = format!("psql -X -h a.test -p {} -U me -c 'delete from t'", server.port);
    refused_then_allowed(&fixture, &line, || server.connections()).assert_stdout("DELETE 7\n");
}

#[test]
fn pip_installs_from_a_local_index() {
    let fixture = Fixture::new();
    fixture.setup(
        r#"mkdir -p ~/w/tiny-1.0.dist-info "$OUT/tiny"; cd ~/w; echo 'print("tiny")' > tiny.py
           printf 'Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n' > tiny-1.0.dist-info/METADATA
           printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > tiny-1.0.dist-info/WHEEL
           touch tiny-1.0.dist-info/RECORD; python3 -m zipfile -c "$OUT/tiny/tiny-1.0-py3-none-any.whl" *"#,
    );
    let (_server, url) = web(&fixture, "http");
    let pip =
        "PIP_CONFIG_FILE=/dev/null /usr/bin/python3 -Bm pip install -q --target lib --trusted-host a.test";
    refused_then_allowed(&fixture, &format!("{pip} --index-url {url} tiny"), counter(&fixture));
    assert_eq!(fixture.setup("python3 lib/tiny.py"), "tiny\n");
}

#[test]
fn npm_installs_from_the_registry_in_an_npmrc_whose_token_is_hidden() {
    let fixture = Fixture::new();
    let (_server, url) = web(&fixture, "http");
    fixture.setup(&format!(
        r#"echo '{{}}' > package.json; mkdir ~/package; cd ~; echo 'console.log("tiny")' > package/index.js
           echo '{{"name": "tiny", "version": "1.0.0"}}' > package/package.json; tar czf "$OUT/tiny.tgz" package
           echo '{{"name": "tiny", "dist-tags": {{"latest": "1.0.0"}}, "versions": {{"1.0.0":
               {{"name": "tiny", "version": "1.0.0", "dist": {{"tarball": "{url}/tiny.tgz"}}}}}}}}' > "$OUT/tiny"
           printf '%s\n' registry={url}/ audit=false //a.test/:_authToken=secret > .npmrc"#
    ));
    let run = refused_then_allowed(&fixture, "npm install --silent tiny", counter(&fixture));
    assert!(run.effects_of("resolve").iter().all(|effect| effect["host"] == "a.test"), "{run}");
    assert_eq!(fixture.setup("node node_modules/tiny"), "tiny\n");
}
