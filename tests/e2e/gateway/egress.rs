//! The proxy, between real clients and servers of the tests' own on loopback.

use std::io::Write;

use super::{audit, python};
use crate::support::model::{Server, write_head};
use crate::support::{Launch, Project, docker};

/// Serves a folder with a wheel and a repository over HTTP and, on two more ports, HTTPS. It is on
/// 127.0.0.2, which clients do not keep from a proxy.
const FILE_SERVER: &str = r#"
import http.server, os, ssl, sys, threading, zipfile
os.chdir("../served")
with zipfile.ZipFile("tiny-1-py3-none-any.whl", "w") as wheel:
    wheel.writestr("tiny.py", "print('by pip')")
    wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
    wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    wheel.writestr("tiny-1.dist-info/RECORD", "")
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("../project/ca.pem", "../key.pem")
servers = [http.server.ThreadingHTTPServer(("127.0.0.2", 0), http.server.SimpleHTTPRequestHandler) for _ in range(3)]
for server in servers:
    if server is not servers[0]:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
open("../ports", "w").write(" ".join(str(it.server_port) for it in servers))
print("ready", flush=True)
sys.stdin.read()
"#;

fn pong() -> Server {
    Server::start(|_, stream| write_head(stream, "200 OK", "x: y").and(stream.write_all(b"pong")))
}

fn address(server: &Server) -> &str {
    server.url.trim_start_matches("http://")
}

#[test]
fn pip_git_and_curl_reach_an_allowed_server_and_not_a_second() {
    let (project, issued) =
        (Project::new(), rcgen::generate_simple_self_signed(["127.0.0.2".to_owned()]).unwrap());
    project
        .write("ca.pem", issued.cert.pem())
        .write("../key.pem", issued.signing_key.serialize_pem());
    project.sh("git init -q ../served; cd ../served; echo by git > a; echo by curl > b; git add a; git commit -qm a; git update-server-info");
    let mut server = project.command("python3".as_ref(), &["-c", FILE_SERVER]).start();
    server.await_line("ready");
    let hosts: Vec<_> =
        project.sh("cat ../ports").split(' ').map(|port| format!("127.0.0.2:{port}")).collect();
    let [plain, allowed, other] = &hosts[..] else { panic!("expected three ports") };

    let script = format!(
        r#"export PIP_CERT=$PWD/ca.pem GIT_SSL_CAINFO=$PWD/ca.pem CURL_CA_BUNDLE=$PWD/ca.pem
        for url in https://{allowed} http://{plain} https://{other}; do
            cd $(mktemp -d)
            pip install -q --retries 0 --no-index --trusted-host {plain} --target . $url/tiny-1-py3-none-any.whl && python3 tiny.py || echo no pip
            git clone -q $url/.git/ clone && cat clone/a || echo no git
            curl -fsS $url/b || echo no curl
        done
        ls /sys/class/net; grep CapEff /proc/self/status"#
    );
    let flags = ["--image", docker::tools_image(), "--allow-host", allowed, "--allow-host", plain];
    let finished = project.exec(&flags, &script).finish().expect(0);
    assert_eq!(
        finished.out(),
        format!(
            "{}no pip\nno git\nno curl\nlo\nCapEff:\t0000000000000000",
            "by pip\nby git\nby curl\n".repeat(2)
        )
    );
    finished
        .said(&format!("403 cofferdam: {other} is refused: it is not on the run's allowlist"))
        .said(&format!("refused: {other}; to allow it: --allow-host {other}"));

    let attempts = audit(&project, "egress");
    assert!(
        attempts
            .iter()
            .all(|it| (it["outcome"] == "refused") == other.ends_with(&format!(":{}", it["port"])))
    );
    assert_eq!(project.result().gateway.refused_hosts[0].count, 3);
    server.finish().expect(0);
}

#[test]
fn no_wildcard_leads_to_this_machine() {
    let (server, project) = (pong(), Project::new());
    let port = server.url.rsplit(':').next().unwrap();
    let script = format!(
        "for host in localhost 127.0.0.1 0x7f.1 '[::ffff:127.0.0.1]'; do curl -gs --noproxy '' http://$host:{port}; done"
    );
    let finished = project
        .exec(&["--image", docker::tools_image(), "--allow-host=*:*"], &script)
        .finish()
        .expect(0);
    assert_eq!(
        (finished.out().matches("is not public").count(), server.requests().len()),
        (4, 0),
        "{}",
        finished.out()
    );
}

#[test]
fn what_setup_may_reach_closes_before_the_command_starts() {
    let (for_setup, for_both, project) = (pong(), pong(), Project::new());
    project.write("get.py", "import sys, urllib.request\nfor url in sys.argv[1:]: print(urllib.request.urlopen(url).read().decode())");
    // It keeps the variables of the setup, and asks again once the command has begun.
    let late = format!(
        "(until [ -e begun ]; do sleep 0.02; done; no_proxy= python3 get.py {0} || python3 get.py {0} || echo closed) > late 2>/dev/null &",
        for_setup.url
    );
    let setup = format!("python3 get.py {} {} > early; {late}", for_setup.url, for_both.url);
    let flags = [
        "--setup",
        &setup,
        "--setup-allow-host",
        address(&for_setup),
        "--allow-host",
        address(&for_both),
    ];
    let script = format!(
        "touch begun; until [ -s late ]; do sleep 0.02; done; cat early late; python3 get.py {}; ! no_proxy= python3 get.py {}",
        for_both.url, for_setup.url
    );
    assert_eq!(project.exec(&flags, &script).finish().expect(0).out(), "pong\npong\nclosed\npong");
    assert_eq!(for_setup.requests().len(), 1);
}

#[test]
fn with_no_allowlist_there_is_no_proxy_and_with_a_network_there_is_no_allowlist() {
    let project = Project::new();
    assert_eq!(
        python(&project, &[], "print(urllib.request.getproxies())").finish().expect(0).out(),
        "{}"
    );
    python(&project, &["--allow-host=@pypi", "--network=bridge"], "")
        .finish()
        .expect(125)
        .assert_one_line("--allow-host");
    project.write("cofferdam.toml", r#"allow_hosts = ["@pypi"]"#);
    python(&project, &["--backend=local"], "")
        .finish()
        .expect(0)
        .said("the default allowlist does not apply");
}
