//! A first policy, from one report.

use std::collections::BTreeSet;

use qfaas_api::function::{DEFAULT_NAMESPACE, FunctionId};

use super::Allowance;
use super::file::VERSION;
use crate::appraisal::{unsafe_launch, weaknesses};
use crate::report::{TCB_FIELDS, at, is_zero};
use crate::store::AMD_KEY_SERVICE;
use crate::{Inspection, Product, Report, Root, Tcb};

const PREAMBLE: &str = "\
# Drafted from one report, which shows what ran, not what should run. Compare the measurement
# with your guest image's, and host_data with what `qfaas attest prepare` printed.";
const NO_INITDATA: &str =
    "the guest was started without initdata, so nothing identifies its image: see `qfaas attest prepare`";

pub struct Draft {
    pub policy: String,
    /// Why the policy does not yet accept the report that it was drafted from.
    pub open_points: Vec<String>,
}

impl Inspection {
    /// It accepts only the weaknesses in `allowed`, and lists the guest's others as comments.
    /// `None` unless a built-in root vouches for the report.
    pub fn draft(&self, function: &FunctionId, confined: bool, allowed: &[Allowance]) -> Option<Draft> {
        let (report, root, product) = (&self.report, self.vouched_by()?, self.product?);
        let group = if root == Root::Simulated { "simulated".to_owned() } else { product.to_string() };
        let is_plain = function.namespace() == DEFAULT_NAMESPACE;
        let name = if is_plain { function.name().to_owned() } else { format!("\"{function}\"") };
        let mut open_points: Vec<_> =
            unsafe_launch(report).map(|failure| format!("no policy accepts this guest. {failure}")).collect();
        let mut lines = vec![format!("{PREAMBLE}\nversion = {VERSION}\n\n[machines.{group}]")];
        lines.extend(machine(report, product, self.leaf.as_ref()?.provider.as_deref()));
        lines.push(format!("\n[functions.{name}]"));
        if root == Root::Simulated {
            lines.push(
                "simulated = true  # Anyone can sign a simulated report: this protects nothing.".to_owned(),
            );
        }
        lines.push(format!(
            "machines = [\"{group}\"]\nmeasurements = [\"{}\"]",
            hex::encode(report.measurement())
        ));
        if is_zero(report.host_data()) {
            lines.push(format!("host_data = []  # To fill in: {NO_INITDATA}."));
            open_points.push(NO_INITDATA.to_owned());
        } else {
            lines.push(format!("host_data = [\"{}\"]", hex::encode(report.host_data())));
        }
        let needed = weaknesses(report, Some(product), confined).map(|(allowance, _)| allowance);
        let open: Vec<_> = needed.filter(|allowance| !allowed.contains(allowance)).collect();
        lines.extend(allow_list(allowed.iter().copied().collect(), &open));
        open_points.extend(
            open.iter().map(|allowance| format!("this guest is refused until you {}", allowance.remedy())),
        );
        if root == Root::Amd && !allowed.contains(&Allowance::NoRevocationList) {
            lines.push(format!(
                "\n# [endorsements]\n# folder = \"endorsements\"\n# key_service = \"{AMD_KEY_SERVICE}\"\n# cache = \"endorsement-cache\""
            ));
            open_points.push(
                "AMD's revocation list is needed: set folder, or key_service and cache, under [endorsements]"
                    .to_owned(),
            );
        }
        Some(Draft { policy: lines.join("\n"), open_points })
    }
}

fn machine(report: &Report, product: Product, provider: Option<&str>) -> Vec<String> {
    let tcbs = TCB_FIELDS.map(|(_, offset)| report.field::<8>(offset));
    let lowest = std::array::from_fn(|part| tcbs.iter().map(|tcb| tcb[part]).min().unwrap_or(0));
    let mut lines = vec![
        format!("product = \"{product}\""),
        match provider {
            Some(provider) => format!("vlek_provider = {}", toml::Value::from(provider)),
            None => format!("chips = [\"{}\"]", report.chip_text()),
        },
        "# This machine's level. Raise it to what AMD's security bulletins ask for.".to_owned(),
        format!("minimum_tcb = {}", Tcb::decode(lowest, product)),
    ];
    let vectors = report.mitigations(at::LAUNCH_MITIGATIONS).zip(report.mitigations(at::CURRENT_MITIGATIONS));
    let mask = vectors.map(|(launch, current)| launch & current).filter(|mask| *mask != 0);
    lines.extend(mask.map(|mask| format!("mitigations = {mask:#x}")));
    lines
}

fn allow_list(allowed: BTreeSet<Allowance>, open: &[Allowance]) -> Option<String> {
    let entries = allowed.iter().map(|each| ("", each)).chain(open.iter().map(|each| ("# ", each)));
    let entries: String = entries
        .map(|(comment, each)| format!("    {comment}\"{each}\",  # accepts that {}\n", each.risk()))
        .collect();
    (!entries.is_empty()).then(|| format!("allow = [\n{entries}]"))
}
