//! The roots. They are built in: no peer, file or setting adds one.

use std::cmp::Ordering;
use std::fmt;
use std::sync::{Arc, LazyLock};

use boring::x509::{X509, X509Ref};
use serde::Serialize;

use crate::simulator::Throwaway;
use crate::{Product, Signer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Root {
    Amd,
    /// Anyone can sign under it.
    Simulated,
}

impl fmt::Display for Root {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Amd { "AMD's root" } else { "the simulated root" })
    }
}

/// One product's root and its two intermediates.
pub(crate) struct Authority {
    pub root: Root,
    pub product: Product,
    pub ark: X509,
    pub ask: X509,
    pub asvk: X509,
}

impl Authority {
    pub fn intermediate(&self, signer: Signer) -> &X509 {
        if signer == Signer::Vcek { &self.ask } else { &self.asvk }
    }
}

macro_rules! amd {
    ($product:expr, $folder:literal) => {{
        let read = |pem: &[u8]| X509::from_pem(pem).expect("the built-in certificates are tested");
        Authority {
            root: Root::Amd,
            product: $product,
            ark: read(include_bytes!(concat!("../../amd/", $folder, "/ark.pem"))),
            ask: read(include_bytes!(concat!("../../amd/", $folder, "/ask.pem"))),
            asvk: read(include_bytes!(concat!("../../amd/", $folder, "/asvk.pem"))),
        }
    }};
}

/// The simulated root is always known, so that its reports are refused by name.
static BUILT_IN: LazyLock<Vec<Arc<Authority>>> = LazyLock::new(|| {
    let amd = [amd!(Product::Milan, "milan"), amd!(Product::Genoa, "genoa"), amd!(Product::Turin, "turin")];
    amd.into_iter().chain(Throwaway::SIMULATED.authority(Root::Simulated).ok()).map(Arc::new).collect()
});

#[derive(Default)]
pub(crate) struct Authorities {
    #[cfg(test)]
    pub stand_ins: Option<Vec<Arc<Authority>>>,
}

impl Authorities {
    pub fn all(&self) -> &[Arc<Authority>] {
        #[cfg(test)]
        if let Some(stand_ins) = &self.stand_ins {
            return stand_ins;
        }
        &BUILT_IN
    }

    pub fn include(&self, certificate: &X509Ref) -> bool {
        let key = certificate.public_key();
        let mut issuers = self.all().iter().flat_map(|each| [&each.ark, &each.ask, &each.asvk]);
        key.is_ok_and(|key| issuers.any(|issuer| issuer.public_key().is_ok_and(|own| own.public_eq(&key))))
    }

    /// The intermediate that a certificate claims as its issuer.
    pub(super) fn named_by(&self, leaf: &X509Ref) -> Option<(Arc<Authority>, Signer)> {
        let intermediates = self.all().iter().flat_map(|each| [(each, Signer::Vcek), (each, Signer::Vlek)]);
        let is_named =
            |issuer: &X509| matches!(issuer.subject_name().try_cmp(leaf.issuer_name()), Ok(Ordering::Equal));
        let mut named = intermediates.filter(|(authority, signer)| is_named(authority.intermediate(*signer)));
        named.next().map(|(authority, signer)| (authority.clone(), signer))
    }
}
