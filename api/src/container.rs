//! What a provider tells a handler that it starts in an image, by variables that the function never sees.

use serde::{Deserialize, Serialize};

/// A [`Front`], as JSON.
pub const FRONT_VARIABLE: &str = "QFAAS_FRONT";
/// The address at which the function's calls to `gateway:8080` arrive. Nobody else can reach it.
pub const DOOR_VARIABLE: &str = "QFAAS_DOOR";

/// The handler runs the image's own command, and passes calls to the server that it starts.
#[derive(Debug, Serialize, Deserialize)]
pub struct Front {
    pub command: Vec<String>,
    pub port: u16,
    /// The server is a watchdog, which a script starts.
    pub is_watchdog: bool,
}

impl Front {
    /// Whether the handler heeds a variable. The rest are the server's, which may mean something else by them.
    pub fn is_for_the_handler(&self, name: &str) -> bool {
        match name {
            "max_inflight" | "ready_path" | "jwt_auth" | "exec_timeout" => true,
            "write_timeout" => self.is_watchdog,
            _ => name.starts_with("QFAAS_") && name != crate::watchdog::UPSTREAM_VARIABLE,
        }
    }
}
