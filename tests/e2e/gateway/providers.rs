//! Each way to name a provider, against servers that stand in for them.

use std::io::Write;
use std::sync::Arc;

use aws_lc_rs::signature::{KeyPair, RSA_PKCS1_2048_8192_SHA256, RsaKeyPair, UnparsedPublicKey};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};

use super::{assert_cost, python};
use crate::support::model::{self, Server, write_head};
use crate::support::{KEY, Launch, Project, greeting};

fn claude(project: &Project, flags: &[&str]) -> std::process::Command {
    project.cofferdam(&[&["run", "go", "--out=../out"], flags].concat())
}

#[test]
fn a_subscriptions_token_is_sent_as_claude_code_sends_it() {
    let model = Server::greeting();
    claude(&Project::new(), &["--env=CLAUDE_CODE_OAUTH_TOKEN"])
        .envs([("ANTHROPIC_BASE_URL", model.url.as_str()), ("CLAUDE_CODE_OAUTH_TOKEN", KEY)])
        .finish()
        .expect(0);
    let head = &model.requests()[0].head;
    assert!(
        head.contains(&format!("authorization: Bearer {KEY}\r\n"))
            && head.contains(",oauth-2025-04-20\r\n")
            && !head.contains("x-api-key"),
        "{head}"
    );
}

#[test]
fn openrouter_gets_its_own_name_for_the_model_and_the_routing_settings() {
    let (model, project) = (Server::greeting(), Project::new());
    project.write("cofferdam.toml", "model = \"openrouter:/z-ai/glm-5\"\n[openrouter_routing]\norder = [\"z-ai\"]\nallow_fallbacks = false");
    claude(&project, &[])
        .envs(model.variables())
        .finish()
        .expect(2)
        .assert_one_line("set OPENROUTER_API_KEY");
    claude(&project, &[])
        .env("OPENROUTER_BASE_URL", format!("{}/api", model.url))
        .env("OPENROUTER_API_KEY", KEY)
        .finish()
        .expect(0);

    let [request] = &model.requests()[..] else { panic!("expected one request") };
    assert!(
        request.head.starts_with("POST /api/v1/messages")
            && request.head.contains(&format!("Bearer {KEY}"))
    );
    assert_eq!(
        (&request.body["model"], &request.body["provider"]),
        (&json!("z-ai/glm-5"), &json!({"order": ["z-ai"], "allow_fallbacks": false}))
    );
}

#[test]
fn vertex_is_signed_on_the_host_from_a_file_that_stays_out_of_the_sandbox() {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
    let public =
        RsaKeyPair::from_pkcs8(&key.serialize_der()).unwrap().public_key().as_ref().to_vec();
    let google = Server::start(move |request, stream| {
        let (signed, signature) =
            request.text.split_once("assertion=").unwrap().1.rsplit_once('.').unwrap();
        UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, &public)
            .verify(signed.as_bytes(), &URL_SAFE_NO_PAD.decode(signature).unwrap())
            .unwrap();
        let claims: Value = serde_json::from_slice(
            &URL_SAFE_NO_PAD.decode(signed.split_once('.').unwrap().1).unwrap(),
        )
        .unwrap();
        assert_eq!(claims["iss"], "ci@example.test");
        write_head(stream, "200 OK", "content-type: application/json")?;
        write!(stream, r#"{{"access_token": "ya29.granted", "expires_in": 3600}}"#)
    });
    let (model, project) = (Server::running(&["env > seen; ls >> seen"]), Project::new());
    let file = json!({"type": "service_account", "project_id": "evals", "client_email": "ci@example.test", "private_key": key.serialize_pem(), "token_uri": google.url});
    project.write("google.json", file.to_string());
    let vertex = || {
        let mut command = claude(
            &project,
            &["--model=claude-sonnet-4-5-20250929", "--env=CLAUDE_CODE_USE_VERTEX=1"],
        );
        command.envs([("CLOUD_ML_REGION", "us-east5"), ("ANTHROPIC_VERTEX_BASE_URL", &model.url)]);
        command
    };
    vertex().finish().expect(2).assert_one_line("GOOGLE_APPLICATION_CREDENTIALS");
    vertex().env("GOOGLE_APPLICATION_CREDENTIALS", "google.json").finish().expect(0);

    let request = &model.requests()[1];
    let path = "/v1/projects/evals/locations/us-east5/publishers/anthropic/models/claude-sonnet-4-5@20250929:streamRawPredict";
    assert!(
        request.head.starts_with(&format!("POST {path} "))
            && request.head.contains("Bearer ya29.granted"),
        "{}",
        request.head
    );
    assert_eq!(
        (&request.body["anthropic_version"], request.body.get("model")),
        (&json!("vertex-2023-10-16"), None)
    );
    assert!(
        google.requests().len() == 1
            && !["google.json", "VERTEX", "ya29"]
                .iter()
                .any(|it| project.read("seen").contains(it))
    );
    assert_cost(&project, 0.0012);

    let echo = Server::start(|request, stream| {
        write_head(stream, "401 No", "x: y").and(stream.write_all(request.head.as_bytes()))
    });
    project.sh("rm -r ../out");
    vertex()
        .envs([
            ("GOOGLE_APPLICATION_CREDENTIALS", "google.json"),
            ("ANTHROPIC_VERTEX_BASE_URL", &echo.url),
        ])
        .finish()
        .expect(3);
    project.assert_run_folder_lacks("ya29");
}

#[test]
fn claudes_bedrock_switch_is_refused_by_name() {
    let refused = claude(&Project::new(), &[])
        .envs([("CLAUDE_CODE_USE_BEDROCK", "1"), ("ANTHROPIC_API_KEY", KEY)])
        .env("ANTHROPIC_BASE_URL", Server::greeting().url)
        .finish();
    refused.expect(2).said("LiteLLM").assert_one_line("CLAUDE_CODE_USE_BEDROCK");
}

#[test]
fn a_corporate_proxy_and_its_ca_serve_the_provider_and_allowed_hosts() {
    let issued = rcgen::generate_simple_self_signed(["provider.invalid".to_owned()]).unwrap();
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(issued.signing_key.serialize_der());
    let tls = rustls::ServerConfig::builder_with_provider(Arc::new(
        rustls::crypto::aws_lc_rs::default_provider(),
    ));
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let tls = Arc::new(tls.with_single_cert(vec![issued.cert.der().clone()], key.into()).unwrap());
    let proxy = Server::start(move |request, stream| {
        if !request.head.starts_with("CONNECT") {
            return greeting::write(request, stream);
        }
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        let mut inner =
            rustls::StreamOwned::new(rustls::ServerConnection::new(tls.clone()).unwrap(), stream);
        greeting::write(&model::read(&mut inner)?, &mut inner)?;
        inner.conn.send_close_notify();
        inner.flush()
    });
    let project = Project::new();
    project.write("ca.pem", issued.cert.pem());
    let address = proxy.url.replace("//", "//me:secret@");
    let run = |trusting: &str, program| {
        let mut command = python(
            &project,
            &["--allow-host=provider.invalid", "--env=SSL_CERT_FILE=ca.pem"],
            program,
        );
        command
            .envs(["https_proxy", "http_proxy"].map(|name| (name, &address)))
            .env(trusting, "ca.pem");
        command
            .envs([("ANTHROPIC_BASE_URL", "https://provider.invalid"), ("ANTHROPIC_API_KEY", KEY)])
            .finish()
            .expect(0)
            .out()
    };
    let ask = "print(post(ASK).read())";
    assert!(run("UNRELATED", ask).contains("certificate"));
    assert!(
        run("SSL_CERT_FILE", ask).contains("Hello.")
            && run("NODE_EXTRA_CA_CERTS", ask).contains("Hello.")
    );
    let fetch = "for scheme in 'http', 'https': print(urllib.request.urlopen(scheme + '://provider.invalid/').read())";
    assert_eq!(run("UNRELATED", fetch).matches("Hello.").count(), 2);
    assert!(
        proxy
            .requests()
            .iter()
            .all(|it| it.head.to_lowercase().contains("proxy-authorization: basic bwu6c2vjcmv0"))
    );
}
