//! Files of certificates and keys. PEM readers skip what they do not expect; here it is read, or named.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::config::source::Source;

const BEGIN: &str = "-----BEGIN ";

pub struct Block {
    pub label: String,
    /// The text from the block's first line up to the next block.
    pub text: String,
}

/// The file's blocks, also where files were joined with no line break between them.
pub fn read(source: &mut Source, key: &str, path: &Path) -> Result<Vec<Block>> {
    let bytes = source.bytes(key, path)?;
    // Text between blocks may be in any encoding.
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let block = |rest: &str| Block {
        label: rest.split(['-', '\r', '\n']).next().unwrap_or_default().into(),
        text: format!("{BEGIN}{rest}"),
    };
    let blocks: Vec<_> = text.split(BEGIN).skip(1).map(block).collect();
    ensure!(!blocks.is_empty(), "{key}: {} {}", path.display(), other_format(&bytes));
    let is_whole = text.matches("-----END ").count() == blocks.len();
    ensure!(is_whole, "{key}: {} has a PEM block whose BEGIN or END line is missing", path.display());
    Ok(blocks)
}

fn other_format(bytes: &[u8]) -> &'static str {
    // Both are an ASN.1 sequence. PKCS #12's starts with its version, 3 (RFC 7292, section 4).
    let content = match bytes {
        [0x30, length @ 0x80..=0x84, rest @ ..] => rest.get(usize::from(length - 0x80)..),
        [0x30, _, rest @ ..] if std::str::from_utf8(bytes).is_err() => Some(rest),
        _ => None,
    };
    match content {
        Some([2, 1, 3, ..]) => "is PKCS #12 (.pfx, .p12), not PEM; convert it with `openssl pkcs12 -nodes -in FILE`",
        Some(_) => "is DER, not PEM; convert it with `openssl x509 -inform DER` or `openssl pkey -inform DER`",
        None => "is not in PEM: it has no line that starts with -----BEGIN",
    }
}

/// Every certificate of the file, in its order. The file may also hold the key and its parameters.
pub fn certificates(source: &mut Source, key: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let (file, mut found) = (format!("{key}: {}", path.display()), Vec::new());
    for Block { label, text } in read(source, key, path)? {
        match label.as_str() {
            "CERTIFICATE" => {
                let der = CertificateDer::from_pem_slice(text.as_bytes()).ok();
                let der = der.filter(|der| x509_parser::parse_x509_certificate(der).is_ok());
                found.push(der.with_context(|| format!("{file}: certificate {} is damaged", found.len() + 1))?);
            }
            "PKCS7" => bail!("{file} is PKCS #7 (.p7b); convert it with `openssl pkcs7 -print_certs`"),
            _ if label.ends_with("PRIVATE KEY") || label.ends_with("PARAMETERS") || label == "X509 CRL" => {}
            _ => bail!("{file} holds a {label}, where a CERTIFICATE is expected"),
        }
    }
    ensure!(!found.is_empty(), "{file} holds no certificate in PEM");
    Ok(found)
}

pub fn private_key(source: &mut Source, key: &str, path: &Path) -> Result<PrivateKeyDer<'static>> {
    let (file, mut blocks) = (format!("{key}: {}", path.display()), read(source, key, path)?);
    blocks.retain(|block| block.label.ends_with("PRIVATE KEY"));
    let Block { label, text } = match &blocks[..] {
        [] => bail!("{file} holds no private key in PEM"),
        [only] => only,
        _ => bail!("{file} holds {} private keys; keep the one that belongs to the certificate", blocks.len()),
    };
    let is_encrypted = label.starts_with("ENCRYPTED") || text.contains("Proc-Type: 4,ENCRYPTED");
    ensure!(!is_encrypted, "{file} is encrypted; remove its passphrase with `openssl pkey`");
    PrivateKeyDer::from_pem_slice(text.as_bytes()).ok().with_context(|| format!("{file}: its {label} cannot be read"))
}
