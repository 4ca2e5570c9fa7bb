use qfaas_attestation::initdata::ImageConfig;
use qfaas_transport::Authority;
use serde_json::json;

use super::*;

fn options() -> PodOptions {
    PodOptions {
        handler_image: "handler:1".into(),
        pull_secrets: vec!["operators".into()],
        runtime_classes: "gvisor=runsc,confidential=snp".parse().unwrap(),
        ..PodOptions::default()
    }
}

fn checked(mut spec: Value) -> Result<Checked, String> {
    spec.set("image", spec.get("image").cloned().unwrap_or("fn:1".into()));
    Checked::new(FunctionId::parse("f").unwrap(), serde_json::from_value(spec).unwrap(), &options())
}

/// Revision 7 of function `f`.
pub fn equipped(spec: Value) -> Result<Value, String> {
    let function = checked(spec)?;
    let secrets = SecretUse { mounted: function.spec.secrets.clone(), ..SecretUse::default() };
    let mut deployment = plain(&function, &secrets, &options())?;
    equip(&mut deployment, &function, 7, false, &options()).map(|()| deployment)
}

fn foreign() -> Value {
    json!({"metadata": {"name": "f", "namespace": "openfaas-fn"}, "spec": {"replicas": 3, "template": {
        "metadata": {"labels": {"faas_function": "f"}},
        "spec": {
            "fieldOfNextYear": true,
            "nodeSelector": {"disk": "ssd"},
            "terminationGracePeriodSeconds": 30,
            "containers": [{
                "name": "f",
                "image": "fn:1",
                "env": [{"name": "fprocess", "value": "cat"}, {"name": "A", "valueFrom": {}}],
                "resources": {"limits": {"memory": "5Mi"}},
                "livenessProbe": {"exec": {"command": ["cat", "/tmp/.lock"]}},
                "volumeMounts": [{"name": "its", "mountPath": "/var/openfaas/secrets"}],
            }],
            "volumes": [{"name": "its", "projected": {"sources": [{"secret": {"name": "key"}}]}}],
        },
    }}})
}

#[test]
fn a_function_reads_back_as_it_was_written() {
    let full = json!({
        "image": "fn:1", "namespace": "openfaas-fn", "envProcess": "sh -c 'echo $(A) $$'",
        "envVars": {"A": "$$", "fprocess": "loses"}, "constraints": ["disk == ssd"], "secrets": ["b", "a"],
        "labels": {"faas_function": "f", "com.qfaas.isolation": "gvisor", "note": "10/s, at most"},
        "annotations": {"topic": "x"}, "limits": {"cpu": "0.5"}, "readOnlyRootFilesystem": true,
    });
    let bare = json!({
        "image": "fn:1", "namespace": "openfaas-fn", "envVars": {"fprocess": "cat"},
        "labels": {"faas_function": "f"}, "annotations": {},
    });
    for spec in [full, bare] {
        assert_eq!(json!(read(&equipped(spec.clone()).unwrap())), spec);
    }
}

#[test]
fn stripping_restores_a_foreign_deployment_exactly() {
    let spec = read(&foreign());
    assert_eq!((&spec.secrets[0][..], &spec.constraints[0][..]), ("key", "disk=ssd"));
    let function = checked(json!(spec)).unwrap();
    let mut deployment = foreign();
    equip(&mut deployment, &function, 7, true, &options()).unwrap();
    assert_eq!((revision(template(&deployment)), read(&deployment)), (Some(7), spec));
    strip(&mut deployment);
    assert_eq!(deployment, foreign());
}

#[test]
fn only_the_handlers_container_mounts_the_keys() {
    let deployment = equipped(json!({"secrets": ["a"]})).unwrap();
    let pod = &template(&deployment)["spec"];
    assert_eq!(pod["volumes"].find("name", "qfaas-keys")["secret"]["secretName"], "qfaas-revision-f-7");
    let all = pod["containers"].items().iter().chain(pod["initContainers"].items());
    let holders = all.filter(|it| !it["volumeMounts"].find("name", "qfaas-keys").is_null());
    assert_eq!(holders.map(|it| it["name"].text()).collect::<Vec<_>>(), [names::HANDLER_CONTAINER]);

    let mut shared = foreign();
    shared["spec"]["template"]["spec"]["shareProcessNamespace"] = true.into();
    assert!(equip(&mut shared, &checked(json!({})).unwrap(), 7, true, &options()).is_err());

    let mut namesake = foreign();
    namesake["spec"]["template"]["spec"]["containers"][0]["name"] = "qfaas-install".into();
    let refusal = equip(&mut namesake, &checked(json!({})).unwrap(), 7, true, &options()).unwrap_err();
    assert!(refusal.contains("another name"), "{refusal}");
}

#[test]
fn an_update_keeps_a_runtime_class_unless_its_label_is_removed() {
    let class_after = |earlier: &Value| {
        let mut updated = equipped(json!({})).unwrap();
        keep_placement(earlier, &mut updated);
        template(&updated)["spec"]["runtimeClassName"].clone()
    };
    let mut by_profile = foreign();
    by_profile["spec"]["template"]["spec"]["runtimeClassName"] = "kata".into();
    assert_eq!(class_after(&by_profile), "kata");
    assert!(class_after(&equipped(json!({"labels": {"com.qfaas.isolation": "gvisor"}})).unwrap()).is_null());
}

#[test]
fn the_grace_period_follows_the_time_limit() {
    for (variables, seconds) in [
        (json!({}), 50),
        (json!({"write_timeout": "10m"}), 620),
        (json!({"exec_timeout": "1500ms", "write_timeout": "10m"}), 22),
        (json!({"exec_timeout": "0"}), 3620),
    ] {
        let deployment = equipped(json!({"envVars": variables})).unwrap();
        assert_eq!(template(&deployment)["spec"]["terminationGracePeriodSeconds"], seconds);
    }
}

#[test]
fn each_mistake_is_named() {
    for (spec, word) in [
        (json!({"image": "none"}), "image"),
        (json!({"constraints": ["disk != ssd"]}), "constraints"),
        (json!({"constraints": ["a=1", "a=2"]}), "two values"),
        (json!({"labels": {"com.qfaas.revision": "1"}}), "com.qfaas.revision"),
        (json!({"labels": {"com.qfaas.isolation": "kata"}}), "QFAAS_RUNTIME_CLASSES"),
        (json!({"labels": {"com.qfaas.watchdog": "maybe"}}), "com.qfaas.watchdog"),
        (json!({"envVars": {"QFAAS_HANDLER_LISTEN": "0.0.0.0:80"}}), "QFAAS_HANDLER_LISTEN"),
    ] {
        let message = equipped(spec).unwrap_err();
        assert!(message.contains(word), "{message}");
    }
}

#[test]
fn a_guest_has_no_volume_and_one_host_data_for_all_its_revisions() {
    let authority = Authority::generate().unwrap();
    let house = Guesthouse {
        authority_pem: authority.certificate_pem(),
        gateways: ([10, 96, 0, 9], 8444).into(),
        link: Default::default(),
    };
    let guest = |command: &str, revision| {
        let image = format!("registry.test/f@sha256:{}", "a".repeat(64));
        let labels = json!({"com.qfaas.confidential": "true"});
        let function = checked(json!({"image": image, "labels": labels, "envProcess": command})).unwrap();
        let secrets = SecretUse { mounted: vec!["key".into()], ..SecretUse::default() };
        let mut deployment = plain(&function, &secrets, &options()).unwrap();
        let config = ImageConfig::parse(br#"{"config": {"Cmd": ["fwatchdog"], "Env": ["A=1"]}}"#).unwrap();
        make_guest(&mut deployment, &function, revision, config, &house, jiff::Timestamp::now()).unwrap();
        deployment
    };
    let pod = template(&guest("cat", 1))["spec"].clone();
    assert!(
        pod["volumes"].is_null() && pod["runtimeClassName"] == "snp" && pod["containers"].items().len() == 1
    );
    let [first, again, other] =
        [("cat", 1), ("cat", 2), ("tac", 3)].map(|(command, n)| read(&guest(command, n)));
    assert_eq!(first, again);
    assert!(first.env_vars.is_empty());
    assert_ne!(first.annotations[names::HOST_DATA], other.annotations[names::HOST_DATA]);
}
