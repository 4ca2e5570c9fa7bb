//! Making a new revision of a function: by a deployment, an update or a migration.

use jiff::Timestamp;
use qfaas_api::credentials::Identity;
use qfaas_api::function::{FunctionId, Namespace};
use qfaas_api::openfaas::FunctionSpec;
use qfaas_api::pod::PodKeys;
use qfaas_api::provider::ProviderError::{self, Invalid};
use qfaas_attestation::initdata::ImageConfig;
use qfaas_provider::http::Outcome;
use serde_json::{Value, json};

use super::secrets::Resolved;
use crate::cluster::Kind;
use crate::json::Json;
use crate::objects::{self, Checked, Guesthouse, template};
use crate::pace::Count;
use crate::view::Deployed;
use crate::{Kubernetes, migrate, names};

const PROFILE_ANNOTATION: &str = "com.openfaas.profile";

impl Kubernetes {
    pub(super) async fn create_function(&self, id: FunctionId, spec: FunctionSpec) -> Outcome {
        self.require_namespace(&Namespace::of(&id)).await?;
        let (namespace, name) = (id.namespace(), id.name());
        if self.cluster.get(Kind::Deployment, namespace, name).await?.is_some() {
            return Err(ProviderError::Exists(id));
        }
        let function = Checked::new(id.clone(), spec, &self.options.pods).map_err(Invalid)?;
        if function.spec.annotations.contains_key(PROFILE_ANNOTATION) {
            tracing::warn!(
                "function {id} names a Profile, and qfaas applies none: patch its Deployment instead"
            );
        }
        let mut deployment = self.build(&function, None).await?;
        Count::deployed(&function.settings.policy.scaling, None).write(&mut deployment);
        let created = self.cluster.create(Kind::Deployment, &deployment).await?;
        let created = created.ok_or_else(|| ProviderError::Exists(id.clone()))?;
        if let Err(error) = self.cluster.create(Kind::Service, &objects::service(&id)).await {
            self.cluster.delete(Kind::Deployment, namespace, name).await?;
            return Err(error.into());
        }
        tracing::info!("function {id} is deployed");
        self.catch_up_with(&id, &created).await;
        Ok(())
    }

    pub(super) async fn update_function(&self, id: FunctionId, spec: FunctionSpec) -> Outcome {
        let earlier = self.deployment(&id).await?;
        let function = Checked::new(id.clone(), spec, &self.options.pods).map_err(Invalid)?;
        let built = self.build(&function, Some(&earlier)).await?;
        let replace = |deployment: &mut Value| {
            let count = Count::deployed(&function.settings.policy.scaling, Some(&Deployed::read(deployment)));
            for field in ["template", "strategy", "minReadySeconds"] {
                deployment["spec"].set(field, built["spec"][field].clone());
            }
            // A selector can't change, and another provider's may name more labels than the function's.
            for (key, value) in deployment["spec"]["selector"]["matchLabels"].texts() {
                deployment["spec"]["template"]["metadata"]["labels"][key] = value.into();
            }
            count.write(deployment);
            Outcome::Ok(())
        };
        let updated = self.cluster.edit(Kind::Deployment, id.namespace(), id.name(), replace).await?;
        let updated = updated.ok_or_else(|| ProviderError::NotFound(id.clone()))?;
        tracing::info!("function {id} is updated");
        self.catch_up_with(&id, &updated).await;
        Ok(())
    }

    /// Answers the annotation that `qfaas migrate` sets.
    pub(crate) async fn migrate(&self, id: &FunctionId) -> Outcome {
        let (revision, options) = (new_revision(), &self.options.pods);
        self.prepare_for(id, Some(revision)).await?;
        let answer = |deployment: &mut Value| {
            let is_asked = deployment.annotation(names::MIGRATE).is_some();
            deployment["metadata"]["annotations"].set(names::MIGRATE, Value::Null);
            if is_asked && objects::revision(template(deployment)).is_none() {
                match migrate::equipped(id, deployment, revision, options) {
                    Ok(equipped) => *deployment = equipped,
                    Err(cause) => deployment["metadata"]["annotations"][names::MIGRATE_ERROR] = cause.into(),
                }
            }
            Outcome::Ok(())
        };
        let answered = match self.cluster.edit(Kind::Deployment, id.namespace(), id.name(), answer).await {
            Err(error @ (Invalid(_) | ProviderError::Internal(_))) => {
                let annotations = json!({names::MIGRATE: null, names::MIGRATE_ERROR: error.to_string()});
                let refusal = json!({"metadata": {"annotations": annotations}});
                self.cluster.patch(Kind::Deployment, id.namespace(), id.name(), &refusal).await?
            }
            answered => answered?,
        };
        if let Some(deployment) = answered {
            self.catch_up_with(id, &deployment).await;
        }
        Ok(())
    }

    /// A revision's Secret. A renewal keeps the ticket secret, since each pod gets the new one at its own time.
    pub(crate) fn keys(&self, id: &FunctionId, revision: u64, earlier: Option<&PodKeys>) -> Outcome<Value> {
        let issued = self.issuer.for_worker(&Identity::Function { id: id.clone(), revision });
        let (mut credentials, grant) = issued.map_err(|error| {
            ProviderError::Internal(format!("cannot issue a certificate for function {id}: {error}"))
        })?;
        credentials.ticket_key = None;
        let keys = PodKeys {
            protocol: qfaas_api::protocol::CURRENT,
            credentials,
            expires: grant.expires,
            ticket_secret: earlier.map_or(grant.key, |keys| keys.ticket_secret.clone()),
            link: self.options.link,
            gateways: self.gateways,
        };
        Ok(objects::keys_secret(id, revision, &keys))
    }

    /// Also stores what the Deployment's pods will need.
    async fn build(&self, function: &Checked, earlier: Option<&Value>) -> Outcome<Value> {
        let (options, revision) = (&self.options.pods, new_revision());
        let secrets = self.resolve_secrets(function).await?;
        let mut deployment = objects::plain(function, &secrets.uses, options).map_err(Invalid)?;
        earlier.inspect(|earlier| objects::keep_placement(earlier, &mut deployment));
        let was_plain = earlier.is_some_and(|earlier| objects::revision(template(earlier)).is_none());
        if function.is_confidential {
            let config = self.image_config(function, secrets).await?;
            let authority_pem = self.issuer.authority.certificate_pem();
            let house = Guesthouse { authority_pem, gateways: self.gateways, link: self.options.link };
            objects::make_guest(&mut deployment, function, revision, config, &house, Timestamp::now())
                .map_err(Invalid)?;
            self.prepare_for(&function.id, None).await?;
        } else if was_plain && !function.is_private {
            // An old gateway may still call it, so only `qfaas migrate` moves it. As in OpenFaaS, this
            // label has an update start new pods even if nothing else differs.
            deployment["spec"]["template"]["metadata"]["labels"]["uid"] = revision.to_string().into();
        } else {
            objects::equip(&mut deployment, function, revision, was_plain, options).map_err(Invalid)?;
            self.prepare_for(&function.id, Some(revision)).await?;
        }
        Ok(deployment)
    }

    async fn prepare_for(&self, id: &FunctionId, keys_of: Option<u64>) -> Outcome {
        if self.options.network_policy {
            let policy = objects::network_policy(id.namespace(), self.cluster.own_namespace());
            self.cluster.apply(Kind::NetworkPolicy, &policy).await?;
        }
        if let Some(revision) = keys_of {
            self.cluster.create(Kind::Secret, &self.keys(id, revision, None)?).await?;
        }
        Ok(())
    }

    /// The initdata fixes the command and every variable, those of the image too.
    async fn image_config(&self, function: &Checked, secrets: Resolved) -> Outcome<ImageConfig> {
        let image = &function.spec.image;
        if !image.contains('@') {
            return Err(Invalid(format!(
                "image: a confidential function needs a digest, or its registry could serve other code: \
                 write REGISTRY/NAME@sha256:HEX for {image}"
            )));
        }
        let config = self.options.images.config(image.clone(), secrets.docker_configs).await;
        let config = config.map_err(|error| match error.is_transient() {
            true => ProviderError::Unavailable(error.to_string()),
            false => Invalid(error.to_string()),
        })?;
        ImageConfig::parse(&config).map_err(|error| Invalid(error.to_string()))
    }
}

/// The time, so that no gateway uses a number twice, even for a function that was deleted.
pub(super) fn new_revision() -> u64 {
    Timestamp::now().as_microsecond().unsigned_abs()
}
