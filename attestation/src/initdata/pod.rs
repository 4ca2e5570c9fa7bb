//! The pod that the policy admits.

use serde_json::{Value, json};

use super::{Container, Initdata};

impl Initdata {
    /// A manifest for Kubernetes. The host may change it, and the guest then refuses what matters.
    pub fn pod(&self, runtime_class: &str) -> Value {
        let Container { image, command, folder, environment } = &self.container;
        // The kubelet expands `$(NAME)`, and reads `$$` as `$`.
        let literal = |text: &str| text.replace('$', "$$");
        let variables = environment.iter().filter_map(|variable| variable.split_once('='));
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": self.function.name(),
                "namespace": self.function.namespace(),
                "annotations": {
                    "io.katacontainers.config.hypervisor.cc_init_data": self.annotation,
                    "io.katacontainers.config.hypervisor.kernel_params":
                        "agent.guest_components_rest_api=attestation",
                },
            },
            "spec": {
                "runtimeClassName": runtime_class,
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "containers": [{
                    "name": "function",
                    "image": image,
                    "command": command.iter().map(|word| literal(word)).collect::<Vec<_>>(),
                    "workingDir": folder,
                    "env": variables.map(|(name, value)| json!({"name": name, "value": literal(value)})).collect::<Vec<_>>(),
                    // The handler gives the function another user.
                    "securityContext": {"runAsUser": 0, "runAsGroup": 0},
                }],
            },
        })
    }
}
