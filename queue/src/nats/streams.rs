//! Making the streams, and refusing those that are not this version's.

use std::time::Duration;

use serde_json::{Value, json};

use super::Nats;
use super::api::{Fault, NO_STREAM};
use super::names::Stream;
use crate::Error;

/// Of all that the streams hold. It is in their descriptions: servers before 2.10 keep no metadata.
const FORMAT: u32 = 1;
const DESCRIPTION: &str = "qfaas queue, format ";

/// To the server, 0 is for ever.
const SHORTEST_AGE: Duration = Duration::from_millis(100);

const NOT_FOR_THIS_ACCOUNT: u32 = 10039;
const SUBJECTS_TAKEN: u32 = 10065;
const NO_CLUSTER: u32 = 10074;

pub enum Unready {
    /// Until the operator does something.
    Refused(String),
    Unavailable(Error),
}

impl From<Fault> for Unready {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Refused { code: NOT_FOR_THIS_ACCOUNT, description } => Self::Refused(description),
            Fault::Refused { code: SUBJECTS_TAKEN | NO_CLUSTER, description } => {
                Self::Refused(format!("{description}: check --nats-prefix and --nats-replicas"))
            }
            fault => Self::Unavailable(fault.into()),
        }
    }
}

impl Nats {
    /// Makes those that are missing. With `adopt`, this gateway's retention replaces the one in force.
    pub async fn prepare_streams(&self, adopt: bool) -> Result<(), Unready> {
        let mut missing = Vec::new();
        let mut updates = Vec::new();
        for stream in Stream::ALL {
            let name = self.names.stream(stream);
            match self.api.call::<Value>(format!("STREAM.INFO.{name}"), Value::Null).await {
                Ok(info) => {
                    check_format(&name, info["config"]["description"].as_str()).map_err(Unready::Refused)?;
                    let updated = with(info["config"].clone(), self.retention(stream));
                    updates.extend((adopt && updated != info["config"]).then_some((name, updated)));
                }
                Err(fault) if fault.is(NO_STREAM) => missing.push((name, self.config(stream))),
                Err(fault) => return Err(fault.into()),
            }
        }
        for (verb, streams) in [("CREATE", missing), ("UPDATE", updates)] {
            for (name, config) in streams {
                self.api.call::<Value>(format!("STREAM.{verb}.{name}"), config).await?;
            }
        }
        Ok(())
    }

    fn config(&self, stream: Stream) -> Value {
        let config = json!({
            "name": self.names.stream(stream),
            "description": format!("{DESCRIPTION}{FORMAT}"),
            "subjects": [self.names.subject(stream, ">")],
            "storage": "file",
            "num_replicas": self.replicas,
            "retention": if stream == Stream::Tickets { "workqueue" } else { "limits" },
            "max_msgs_per_subject": if matches!(stream, Stream::Calls | Stream::Ended) { 1 } else { -1 },
            "duplicate_window": nanoseconds(SHORTEST_AGE),
        });
        with(config, self.retention(stream))
    }

    fn retention(&self, stream: Stream) -> Value {
        if stream != Stream::Ended {
            return json!({});
        }
        let max_age = nanoseconds(self.limits.keep_finished.max(SHORTEST_AGE));
        json!({"max_age": max_age, "max_msgs": self.limits.max_finished.clamp(1, i64::MAX as u64)})
    }
}

pub fn nanoseconds(duration: Duration) -> i64 {
    duration.as_nanos().try_into().unwrap_or(i64::MAX)
}

fn with(mut config: Value, changes: Value) -> Value {
    if let (Some(config), Value::Object(changes)) = (config.as_object_mut(), changes) {
        config.extend(changes);
    }
    config
}

fn check_format(stream: &str, description: Option<&str>) -> Result<(), String> {
    match description.and_then(|text| text.strip_prefix(DESCRIPTION)?.parse::<u32>().ok()) {
        Some(format) if format <= FORMAT => Ok(()),
        Some(format) => Err(format!(
            "the stream {stream} has format {format}, and this qfaas knows formats up to {FORMAT}: \
             run a newer qfaas, or give this one its own --nats-prefix"
        )),
        None => Err(format!("the stream {stream} is not qfaas's: choose another --nats-prefix")),
    }
}
