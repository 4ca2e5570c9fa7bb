//! A function's `limits`, which are written as Kubernetes writes quantities.

use crate::openfaas::Resources;

const SUFFIXES: [(&str, f64); 15] = [
    ("Ki", (1u64 << 10) as f64),
    ("Mi", (1u64 << 20) as f64),
    ("Gi", (1u64 << 30) as f64),
    ("Ti", (1u64 << 40) as f64),
    ("Pi", (1u64 << 50) as f64),
    ("Ei", (1u64 << 60) as f64),
    ("n", 1e-9),
    ("u", 1e-6),
    ("m", 1e-3),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
    ("P", 1e15),
    ("E", 1e18),
];

impl Resources {
    /// `None` if it is absent or zero.
    pub fn memory_bytes(&self) -> Result<Option<u64>, String> {
        // Stack files written for Docker say 128m for 128 MiB, and nobody means a fraction of a byte.
        let text = self.memory.as_deref().map(|text| match text.trim().strip_suffix('m') {
            Some(number) => format!("{number}Mi"),
            None => text.to_owned(),
        });
        scaled(text.as_deref(), 1.0).ok_or_else(|| refusal("memory", &self.memory, "128Mi or 1G"))
    }

    /// In thousandths of a core. `None` if it is absent or zero.
    pub fn cpu_millis(&self) -> Result<Option<u64>, String> {
        scaled(self.cpu.as_deref(), 1000.0).ok_or_else(|| refusal("cpu", &self.cpu, "100m or 0.5"))
    }
}

fn refusal(name: &str, text: &Option<String>, example: &str) -> String {
    format!("limits.{name}: {:?} is not a quantity, such as {example}", text.as_deref().unwrap_or_default())
}

/// The outer `None` is a mistake. What is not zero never rounds to it.
fn scaled(text: Option<&str>, scale: f64) -> Option<Option<u64>> {
    let Some(text) = text.map(str::trim).filter(|text| !text.is_empty()) else { return Some(None) };
    let suffixed = SUFFIXES.iter().find_map(|(suffix, factor)| Some((text.strip_suffix(suffix)?, *factor)));
    let (number, factor) = suffixed.unwrap_or((text, 1.0));
    let value = number.parse::<f64>().ok().filter(|value| value.is_finite() && *value >= 0.0)?;
    Some((value > 0.0).then(|| ((value * factor * scale).round() as u64).max(1)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_read_as_their_writers_mean_them() {
        let memory =
            |text: &str| Resources { memory: Some(text.into()), ..Default::default() }.memory_bytes();
        let cpu = |text: &str| Resources { cpu: Some(text.into()), ..Default::default() }.cpu_millis();
        assert_eq!([memory("64Mi"), memory("64m")], [Ok(Some(64 << 20)), Ok(Some(64 << 20))]);
        assert_eq!([memory("1e3"), memory("0"), memory("")], [Ok(Some(1000)), Ok(None), Ok(None)]);
        assert_eq!([cpu("100m"), cpu("0.1"), cpu("1n")], [Ok(Some(100)), Ok(Some(100)), Ok(Some(1))]);
        for text in ["128MB", "-1", "inf", "NaN", "Mi"] {
            assert!(memory(text).is_err(), "{text}");
        }
    }
}
