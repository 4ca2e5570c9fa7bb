use super::*;

/// A machine at 10.0.0.5, with the provider on it, and the queue's server and a worker elsewhere.
struct Site;

impl Surroundings for Site {
    fn is_local(&self, address: IpAddr) -> bool {
        address.is_loopback() || address == IpAddr::from([10, 0, 0, 5])
    }

    fn is_private(&self, name: &str) -> bool {
        matches!(name, "ledger" | "ledger.openfaas-fn")
    }

    fn platform(&self) -> Vec<(SocketAddr, &'static str)> {
        [("127.0.0.1:8081", "provider"), ("10.0.0.6:4222", "queue"), ("10.0.0.7:41000", "worker")]
            .map(|(address, what)| (address.parse().unwrap(), what))
            .into()
    }
}

/// `resolved` is what DNS says of the host.
fn judged(allowed: &str, url: &str, resolved: &str) -> Result<Way, Refusal> {
    let [http, https, worker, metrics] =
        ["0.0.0.0:9080", "[::]:9443", "127.0.0.1:8444", "0.0.0.0:8082"].map(|text| text.parse().unwrap());
    let policy = Policy {
        allowed: allowed.split_whitespace().map(|entry| entry.parse().unwrap()).collect(),
        own: Addresses { http, https, worker: Some(worker), metrics, dashboard: "0.0.0.0:8083".parse().ok() },
    };
    let url = CallbackUrl::parse(url.as_bytes()).unwrap();
    let addresses: Vec<IpAddr> = resolved.split_whitespace().map(|text| text.parse().unwrap()).collect();
    policy.by_name(&url, &Site)?.map_or_else(|| policy.by_address(&url, &addresses, &Site), Ok)
}

fn out(addresses: &str) -> Result<Way, Refusal> {
    Ok(Way::Out(addresses.split(' ').map(|text| text.parse().unwrap()).collect()))
}

#[test]
fn ordinary_receivers_are_open() {
    assert_eq!(judged("", "https://a.example", "8.8.8.8 2600::1"), out("8.8.8.8:443 [2600::1]:443"));
    assert_eq!(judged("", "http://a:9000", "::ffff:127.0.0.1"), out("127.0.0.1:9000"));
    assert_eq!(judged("", "http://a:8082/system/functions", "10.0.0.9"), out("10.0.0.9:8082"));
    assert_eq!(judged("", "http://gateway:9000/hook", "10.0.0.9"), out("10.0.0.9:9000"));
}

#[test]
fn one_closed_address_refuses_a_name_even_if_it_is_listed() {
    for allowed in ["", "*", "a.example", "0.0.0.0/0 ::/0", "169.254.0.0/16", "169.254.7.9"] {
        for resolved in ["169.254.7.9", "8.8.8.8 169.254.7.9", "64:ff9b::169.254.7.9 8.8.8.8"] {
            let verdict = judged(allowed, "http://a.example", resolved);
            assert_eq!(verdict, Err(Refusal::Closed("a link-local address")), "{allowed} {resolved}");
        }
    }
}

#[test]
fn the_gateway_takes_callbacks_for_public_functions_only() {
    for (server, resolved) in [
        ("http://gateway:8080", ""),
        ("http://GATEWAY.openfaas.svc.cluster.local.:8080", ""),
        ("http://gateway:9080", ""),
        ("http://a:9080", "127.9.9.9"),
        ("http://a:9080", "8.8.8.8 10.0.0.5"),
        ("https://a:9443", "::1"),
        ("https://a:9443", "64:ff9b::10.0.0.5"),
    ] {
        let to = |path| judged("other.example", &format!("{server}{path}"), resolved);
        for path in ["/function/mail/x?y", "/async-function/mail", "/chain/a,mail"] {
            assert_eq!(to(path), Ok(Way::Gateway), "{server}{path}");
        }
        for path in ["", "/system/functions", "//function/a", "/function/", "/%66unction/a", "/?/function/a"]
        {
            assert_eq!(to(path), Err(Refusal::NotAFunction), "{server}{path}");
        }
        for path in ["/function/ledger?x", "/async-function/ledger.openfaas-fn/x", "/chain/a,%6cedger"] {
            assert_eq!(to(path), Err(Refusal::Private), "{server}{path}");
        }
    }
}

#[test]
fn the_rest_of_the_platform_is_closed() {
    for (url, resolved, what) in [
        ("http://a:8082", "10.0.0.5", "a port of the gateway's own"),
        ("http://a:8083", "10.0.0.5", "a port of the gateway's own"),
        ("http://a:8444", "127.0.0.1", "a port of the gateway's own"),
        ("http://gateway.openfaas:8082", "", "a port of the gateway's own"),
        ("http://a:8081", "10.0.0.5", "provider"),
        ("http://a:8222", "10.0.0.6", "queue"),
        ("http://a:20001", "64:ff9b::10.0.0.7", "worker"),
    ] {
        assert_eq!(judged("*", url, resolved), Err(Refusal::Closed(what)), "{url}");
    }
    for host in ["ledger", "ledger.openfaas-fn", "ledger.openfaas-fn.svc", "ledger.openfaas-fn.svc.corp."] {
        assert_eq!(judged("", &format!("http://{host}:8080"), "10.0.0.9"), Err(Refusal::Private));
    }
}

#[test]
fn a_list_leaves_only_its_own_addresses() {
    assert_eq!(judged("public", "http://a", "10.0.0.9 8.8.8.8"), out("8.8.8.8:80"));
    assert_eq!(judged("public b", "http://a", "10.0.0.9"), Err(Refusal::NotListed));
}

#[test]
fn an_address_with_its_port_opens_anything_but_the_gateway() {
    assert_eq!(judged("10.0.0.6:80", "http://a", "10.0.0.6"), out("10.0.0.6:80"));
    assert_eq!(judged("169.254.7.9:80", "http://a", "169.254.7.9"), out("169.254.7.9:80"));
    assert!(judged("10.0.0.6:80", "http://a:4222", "10.0.0.6").is_err());
    assert!(judged("10.0.0.5:8082", "http://a:8082", "10.0.0.5").is_err());
    assert_eq!(judged("10.0.0.5:9080", "http://a:9080/system/", "10.0.0.5"), Err(Refusal::NotAFunction));
}
