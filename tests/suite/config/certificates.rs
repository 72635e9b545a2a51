//! Certificates and keys as authorities deliver them and people join them.

use openssl::{
    pkcs12::Pkcs12,
    pkey::PKey,
    rsa::Rsa,
    ssl::{SslConnector, SslMethod, SslVerifyMode},
    symm::Cipher,
    x509::X509,
};

use crate::harness::*;

/// A node that reads `cert.pem` and `key.pem`, with the text of its certificate, its issuer's and its key.
fn secure() -> (Node, [String; 3]) {
    let authority = Authority::generate();
    let pair = authority.issue(&["shop.test"]);
    let https = json!({"address": free_address(), "cert": "cert.pem", "key": "key.pem"});
    let node = Node::new(config(json!({"listen": {"https": https}})));
    (node, [&pair.cert, &authority.ca, &pair.key].map(|path| std::fs::read_to_string(path).unwrap()))
}

fn served_chain_length(node: &Node) -> usize {
    let mut connector = SslConnector::builder(SslMethod::tls()).unwrap();
    connector.set_verify(SslVerifyMode::NONE);
    let socket = std::net::TcpStream::connect(node.config["listen"]["https"]["address"].as_str().unwrap()).unwrap();
    connector.build().connect("shop.test", socket).unwrap().ssl().peer_cert_chain().unwrap().len()
}

#[tokio::test]
async fn chain_is_served_whole_however_it_was_joined() {
    let (mut node, [leaf, issuer, key]) = secure();
    node.write("cert.pem", &leaf);
    node.write("key.pem", format!("{}{key}", leaf.trim_end()));
    node.restart().await;
    assert_eq!(served_chain_length(&node), 1);
    for chain in [
        format!("{}{issuer}", leaf.trim_end()),
        format!("\u{feff}{leaf}\u{feff}{issuer}"),
        format!("subject=shop\n{leaf}{key}{issuer}").replace('\n', "\r\n"),
    ] {
        node.write("cert.pem", &chain);
        node.reload().await.ok();
        assert_eq!(served_chain_length(&node), 2, "{chain}");
    }
}

#[tokio::test]
async fn file_that_cannot_be_served_is_named_for_what_it_is() {
    let (mut node, [leaf, issuer, key]) = secure();
    let (cert, private) =
        (X509::from_pem(leaf.as_bytes()).unwrap(), PKey::private_key_from_pem(key.as_bytes()).unwrap());
    let pfx = Pkcs12::builder().pkey(&private).cert(&cert).build2("passphrase").unwrap().to_der().unwrap();
    let (cipher, weak) = (Cipher::aes_128_cbc(), Rsa::generate(1024).unwrap());
    for (file, content, word) in [
        ("cert.pem", pfx.clone(), "PKCS #12"),
        ("cert.pem", cert.to_der().unwrap(), "DER"),
        ("cert.pem", format!("{issuer}{leaf}").into(), "reversed"),
        ("cert.pem", issuer.clone().into(), "not a pair"),
        ("cert.pem", format!("{leaf}{}", &issuer[..200]).into(), "END"),
        ("cert.pem", format!("{leaf}{}", issuer.replace("CERT", "TRUSTED CERT")).into(), "TRUSTED CERTIFICATE"),
        ("cert.pem", key.clone().into(), "no certificate"),
        ("key.pem", pfx, "PKCS #12"),
        ("key.pem", private.private_key_to_der().unwrap(), "DER"),
        ("key.pem", private.private_key_to_pem_pkcs8_passphrase(cipher, b"passphrase").unwrap(), "encrypted"),
        ("key.pem", weak.private_key_to_pem_passphrase(cipher, b"passphrase").unwrap(), "encrypted"),
        ("key.pem", weak.private_key_to_pem().unwrap(), "2048"),
    ] {
        node.write("cert.pem", &leaf);
        node.write("key.pem", &key);
        node.write(file, content);
        node.assert_check_names(&[file, word]).await;
    }
    node.write("key.pem", &key);
    node.write("ca.pem", format!("{}{issuer}", leaf.trim_end()));
    node.patch(json!({"site": {"ca": "ca.pem"}}));
    node.assert_check_names(&["site.ca", "start a line"]).await;
}
