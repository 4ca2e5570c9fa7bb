//! What a report says, and who vouches for it, without any policy.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::chain::Leaf;
use crate::report::{POLICY_DEBUG, POLICY_MIGRATION, TCB_FIELDS, at};
use crate::{Evidence, Failure, Malformed, Product, Report, Root, Verifier};

pub struct Inspection {
    pub(crate) report: Report,
    pub(crate) leaf: Option<Leaf>,
    pub(crate) product: Option<Product>,
    root: Option<Root>,
    /// Why no root vouches for the report.
    pub failures: Vec<Failure>,
}

impl Verifier {
    /// Checks the signature, the chain, its dates, and that the certificate is this chip's at this TCB.
    pub fn inspect(&self, evidence: &Evidence, now: Timestamp) -> Result<Inspection, Malformed> {
        let (report, offered) = (Report::parse(&evidence.report)?, evidence.certificate.as_deref());
        let mut finding = self.store.find(&report, offered, Root::Amd, now);
        let authority = finding.endorsement.as_ref().map(|endorsement| &endorsement.authority);
        // The root is what is being asked, here, and not a demand.
        finding.failures.retain(|failure| failure.check != "root");
        Ok(Inspection {
            leaf: offered.and_then(|der| Leaf::parse(der).ok()),
            product: report.product().or(authority.map(|authority| authority.product)),
            root: authority.map(|authority| authority.root),
            failures: finding.failures,
            report,
        })
    }
}

impl Inspection {
    pub fn vouched_by(&self) -> Option<Root> {
        self.root.filter(|_| self.failures.is_empty())
    }

    pub fn is_simulated(&self) -> bool {
        self.root == Some(Root::Simulated)
    }

    /// In the order for reading. What a report does not have is null.
    pub fn fields(&self) -> Vec<(&'static str, Value)> {
        let (report, leaf) = (&self.report, self.leaf.as_ref());
        let bits = |bits: u64| format!("{bits:#x}");
        let date = |time: Timestamp| time.strftime("%Y-%m-%dT%H:%M:%S+00:00").to_string();
        let policy = report.guest_policy();
        let mut fields = vec![
            ("product", json!(self.product)),
            ("version", json!(report.version())),
            ("guest_svn", json!(report.word(at::GUEST_SVN))),
            ("policy", json!(bits(policy))),
            ("debug", json!(policy & POLICY_DEBUG != 0)),
            ("migrate_ma", json!(policy & POLICY_MIGRATION != 0)),
            ("vmpl", json!(report.vmpl())),
            ("platform_info", json!(bits(report.platform_info()))),
            ("signing_key", json!(report.signer())),
            ("cpuid", json!(report.cpuid().map(hex::encode))),
        ];
        fields.extend(
            TCB_FIELDS.map(|(name, offset)| (name, json!(self.product.map(|each| report.tcb(offset, each))))),
        );
        fields.extend([
            ("firmware", json!(report.firmware(at::CURRENT_FIRMWARE).to_string())),
            ("committed_firmware", json!(report.firmware(at::COMMITTED_FIRMWARE).to_string())),
            ("launch_mit_vector", json!(report.mitigations(at::LAUNCH_MITIGATIONS).map(bits))),
            ("current_mit_vector", json!(report.mitigations(at::CURRENT_MITIGATIONS).map(bits))),
            ("report_data", json!(hex::encode(report.report_data()))),
            ("measurement", json!(hex::encode(report.measurement()))),
            ("host_data", json!(hex::encode(report.host_data()))),
            ("id_key_digest", json!(hex::encode(report.field::<48>(at::ID_KEY_DIGEST)))),
            ("author_key_digest", json!(hex::encode(report.field::<48>(at::AUTHOR_KEY_DIGEST)))),
            ("report_id", json!(hex::encode(report.report_id()))),
            ("report_id_ma", json!(hex::encode(report.field::<32>(at::REPORT_ID_MA)))),
            ("chip_id", json!(hex::encode(report.chip_id()))),
            ("leaf_product_name", json!(leaf.map(|leaf| &leaf.product_name))),
            ("leaf_hwid_length", json!(leaf.map(|leaf| leaf.hardware_id.len()))),
            ("leaf_csp_id", json!(leaf.map(|leaf| &leaf.provider))),
            ("leaf_not_before", json!(leaf.map(|leaf| date(leaf.not_before)))),
            ("leaf_not_after", json!(leaf.map(|leaf| date(leaf.not_after)))),
            ("report_sha256", json!(hex::encode(boring::sha::sha256(report.bytes())))),
        ]);
        fields
    }
}
