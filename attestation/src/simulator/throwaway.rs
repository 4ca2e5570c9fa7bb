//! A chain in the shape of AMD's, whose keys anyone can derive from a phrase.
//!
//! Both ends derive it in memory, so there is no key to store or pass on. The keys are P-384, where
//! AMD's issuers have RSA: finding those would take seconds at each start.

use boring::asn1::Asn1Time;
use boring::bn::{BigNum, BigNumContext};
use boring::ec::{EcGroup, EcKey, EcPoint};
use boring::error::ErrorStack;
use boring::hash::MessageDigest;
use boring::nid::Nid;
use boring::pkey::{PKey, Private};
use boring::sha::sha384;
use boring::x509::{X509, X509Extension, X509Name};

use crate::chain::{AMD_OID, Authority, tcb_arcs};
use crate::{Product, Root, Signer, Tcb};

/// From 2020 to 2100.
const VALIDITY: [i64; 2] = [1_577_836_800, 4_102_444_800];

pub(crate) struct Throwaway {
    pub phrase: &'static str,
    pub product: Product,
}

/// What a leaf certificate vouches for.
pub(crate) enum Holder<'a> {
    Chip(&'a [u8]),
    #[cfg(test)]
    Provider(&'a str),
}

impl Throwaway {
    pub const SIMULATED: Self = Self { phrase: "qfaas simulated, proves nothing", product: Product::Turin };

    pub fn authority(&self, root: Root) -> Result<Authority, ErrorStack> {
        let ark_key = self.key("ARK")?;
        let issue = |role: &str, serial| {
            let certificate = Certificate { subject: self.name(role)?, serial, extensions: Vec::new() };
            certificate.sign(&self.key(role)?, &self.name("ARK")?, &ark_key)
        };
        let (ark, ask, asvk) = (issue("ARK", 1)?, issue("ASK", 2)?, issue("ASVK", 3)?);
        Ok(Authority { root, product: self.product, ark, ask, asvk })
    }

    /// A leaf's key and its certificate in DER. `issuer` is the kind of leaf that its issuer is for.
    pub fn leaf(
        &self,
        issuer: Signer,
        holder: Holder,
        tcb: Tcb,
    ) -> Result<(EcKey<Private>, Vec<u8>), ErrorStack> {
        let text = |text: &str| [&[0x16, text.len() as u8], text.as_bytes()].concat();
        let integer = |value| if value < 0x80 { vec![0x02, 1, value] } else { vec![0x02, 2, 0, value] };
        let (role, identity) = match holder {
            Holder::Chip(id) => ("SEV-VCEK", ("4", id.to_vec())),
            #[cfg(test)]
            Holder::Provider(name) => ("SEV-VLEK", ("5", text(name))),
        };
        let key = self.key(&format!("{role} {} {tcb}", hex::encode(&identity.1)))?;
        let mut extensions = vec![("2", text(self.product.title())), identity];
        extensions.extend(tcb_arcs(tcb).map(|(arc, value)| (arc, integer(value))));
        let issuer = if issuer == Signer::Vcek { "ASK" } else { "ASVK" };
        let certificate = Certificate { subject: self.name(role)?, serial: 0, extensions };
        let certificate = certificate.sign(&key, &self.name(issuer)?, &self.key(issuer)?)?;
        Ok((key.ec_key()?, certificate.to_der()?))
    }

    pub fn key(&self, role: &str) -> Result<PKey<Private>, ErrorStack> {
        let curve = EcGroup::from_curve_name(Nid::SECP384R1)?;
        let secret =
            BigNum::from_slice(&sha384(format!("{}: {} {role}", self.phrase, self.product).as_bytes()))?;
        let mut point = EcPoint::new(&curve)?;
        point.mul_generator(&curve, &secret, &mut *BigNumContext::new()?)?;
        PKey::from_ec_key(EcKey::from_private_components(&curve, &secret, &point)?)
    }

    fn name(&self, role: &str) -> Result<X509Name, ErrorStack> {
        let mut name = X509Name::builder()?;
        name.append_entry_by_nid(Nid::ORGANIZATIONNAME, self.phrase)?;
        name.append_entry_by_nid(Nid::ORGANIZATIONALUNITNAME, self.product.title())?;
        name.append_entry_by_nid(Nid::COMMONNAME, role)?;
        Ok(name.build())
    }
}

struct Certificate {
    subject: X509Name,
    serial: u32,
    /// By their arcs under AMD's OID.
    extensions: Vec<(&'static str, Vec<u8>)>,
}

impl Certificate {
    fn sign(
        self,
        key: &PKey<Private>,
        issuer: &X509Name,
        issuer_key: &PKey<Private>,
    ) -> Result<X509, ErrorStack> {
        let mut builder = X509::builder()?;
        builder.set_version(2)?;
        builder.set_serial_number(&*BigNum::from_u32(self.serial)?.to_asn1_integer()?)?;
        builder.set_subject_name(&self.subject)?;
        builder.set_issuer_name(issuer)?;
        builder.set_not_before(&*Asn1Time::from_unix(VALIDITY[0])?)?;
        builder.set_not_after(&*Asn1Time::from_unix(VALIDITY[1])?)?;
        builder.set_pubkey(key)?;
        for (arc, content) in self.extensions {
            let (oid, content) = (format!("{AMD_OID}.{arc}"), format!("DER:{}", hex::encode(content)));
            builder.append_extension(&*X509Extension::new(None, None, &oid, &content)?)?;
        }
        builder.sign(issuer_key, MessageDigest::sha384())?;
        Ok(builder.build())
    }
}
