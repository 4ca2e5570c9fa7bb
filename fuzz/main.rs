//! Fuzzes the parser that `PARSER` names. With none, it puts each one's samples in `corpus/NAME`, and
//! prints the names.

#![no_main]

use std::sync::LazyLock;
use std::{env, fs, process};

// A binary can't be a dependency, so these are the files of its parsers.
#[allow(dead_code)]
#[path = "../request-handler/src"]
mod handler {
    pub mod fuzzing;
    mod log {
        pub mod lines;
    }
    mod modes {
        pub mod cgi;
        pub mod files {
            pub mod request;
        }
    }
}

static CHOSEN: LazyLock<fn(&[u8]) -> Option<()>> = LazyLock::new(|| {
    let checks = [
        handler::fuzzing::checks(),
        qfaas_api::fuzzing::checks(),
        qfaas_attestation::fuzzing::checks(),
        qfaas_envoy_filter::fuzzing::checks(),
        qfaas_gateway::fuzzing::checks(),
        qfaas_images::fuzzing::checks(),
        qfaas_provider::fuzzing::checks(),
        qfaas_queue::fuzzing::checks(),
        qfaas_telemetry::fuzzing::checks(),
        qfaas_transport::fuzzing::checks(),
    ]
    .concat();
    if let Ok(wanted) = env::var("PARSER") {
        let (_, run, samples) = checks.iter().find(|(name, ..)| *name == wanted).expect("no such PARSER");
        // What a parser sets up once must not count against an input's time.
        run(&samples[0]);
        return *run;
    }
    for (name, _, samples) in checks {
        fs::create_dir_all(format!("corpus/{name}")).expect("cannot make the corpus");
        for (number, sample) in samples.iter().enumerate() {
            fs::write(format!("corpus/{name}/sample-{number}"), sample).expect("cannot write a sample");
        }
        println!("{name}");
    }
    process::exit(0)
});

libfuzzer_sys::fuzz_target!(init: LazyLock::force(&CHOSEN), |input: &[u8]| {
    CHOSEN(input);
});
