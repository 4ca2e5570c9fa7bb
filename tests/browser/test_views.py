"""What the page shows of real traffic."""

from __future__ import annotations

import re
from contextlib import closing

from playwright.sync_api import Route, expect

from harness import ROOT, Launcher, Up
from split_rig import LOGIN, Site
from stock_provider import StockProvider

from .rig import Visitor, address, confirm, edge, fill, go, press, region, row

# Lays out graphs with cycles, loops and parallel edges, and gives back whatever is wrong with the pictures.
CHECK_LAYOUTS = """async () => {
  const { layOut } = await import("/graph/layout.js");
  const { chooseChains } = await import("/graph/chains.js");
  let seed = 1;
  const below = (limit) => (seed = (seed * 48271) % 2147483647) % limit;
  const faults = [];
  let drawn = 0;
  for (const size of [1, 2, 3, 4, 6, 9, 14, 30, 1000].flatMap((size) => Array(8).fill(size))) {
    const edges = Array.from({ length: 2 * size }, () => ({
      from: below(5) ? `f${below(size)}` : null, to: `f${below(size)}`,
      kind: "call", calls: 1, errors: below(2),
    }));
    const { chains, leftOut } = chooseChains(edges);
    if (chains.flat().length > 60 || chains.flat().length + leftOut !== edges.length) faults.push("count");
    for (const { nodes, ways, width, height } of chains.map((chain) => layOut(chain, () => 90))) {
      const boxes = [...new Set([...nodes, ...ways.flatMap((way) => way.slots)])];
      const touch = (a, b) => a.column === b.column && Math.abs(a.y - b.y) < (a.height + b.height) / 2;
      drawn += ways.length;
      if (boxes.some((a, index) => boxes.slice(index + 1).some((b) => touch(a, b)))) faults.push("overlap");
      if (!boxes.every((box) => box.y >= 0 && box.y <= height && box.x + box.width <= width))
        faults.push("outside");
      if (ways.some(({ slots }) => slots.some((slot, at) => slot.column !== slots[0].column + at)))
        faults.push("gap");
    }
  }
  return { faults, drawn };
}"""


def test_the_overview_shows_health_chains_and_transports(up: Up, visit: Visitor) -> None:
    assert up.call("fresh").headers["X-Qfaas-Transport"] == "quic-0rtt"
    page = visit(up)
    attention = region(page, "Needs attention").get_by_role("listitem")
    expect(attention.filter(has_text="broken")).to_contain_text("Failing")
    expect(attention.filter(has_text="faulty")).to_contain_text("100% of its calls failed")
    expect(region(page, "Saved by QUIC")).to_contain_text(re.compile(r"[1-9]\d* round trips"))
    expect(region(page, "Hops by transport")).to_contain_text(re.compile(r"QUIC 0-RTT[\d.]+%QUIC warm"))
    expect(edge(page, "middle", "back")).to_have_accessible_name(re.compile(r"[\d.]+/s, p50 [\d.]+ m?s, p99"))
    expect(edge(page, "outside", "faulty")).to_contain_text("100% failed")
    expect(edge(page, "front", "back")).to_have_count(0)
    nodes = [region(page, "Chains").get_by_role("link", name=name) for name in ("front", "middle", "back")]
    places = [node.bounding_box()["x"] for node in nodes]
    assert places == sorted(set(places))

    assert up.api("POST", "/chain/talker,site").ok
    expect(edge(page, "talker", "site")).to_have_accessible_name(re.compile("step$"))
    nodes[1].click()
    expect(page.get_by_role("heading", name="middle")).to_be_visible()
    expect(edge(page, "front", "middle")).to_have_count(1)
    expect(edge(page, "outside", "faulty")).to_have_count(0)


def test_refusals_of_0rtt_are_explained(up: Up, visit: Visitor) -> None:
    def with_refusals(route: Route) -> None:
        live = route.fetch().json()
        for reason in live["links"]["zeroRttRefusals"]:
            live["links"]["zeroRttRefusals"][reason] = 2
        route.fulfill(json={**live, "links": {**live["links"], "onFallback": 1}})

    page = visit(up, "secrets")
    page.route("**/system/live", with_refusals, times=1)
    press(page, "Live")
    go(page, "")
    reasons = page.get_by_role("list", name="Why 0-RTT was refused").get_by_role("listitem")
    expect(reasons.filter(has_text="Clock skew2")).to_contain_text("Check NTP")
    assert all(reasons.locator("small").all_inner_texts()), "each of the gateway's reasons has its words"
    expect(region(page, "Hops by transport").get_by_role("alert")).to_contain_text("fell back to TLS")


def test_functions_have_their_state_reason_and_traffic(up: Up, visit: Visitor) -> None:
    page = visit(up, "functions")
    expect(row(page, "middle")).to_contain_text(re.compile(r"Ready.*1 / 1.*/s0%[\d.]+ m?s"))
    expect(row(page, "middle")).to_contain_text(up.functions()["middle"]["isolation"])
    expect(page.get_by_role("row").nth(1)).to_contain_text(re.compile("brokenFailing"))
    page.get_by_label("Find a function").fill("defined")
    press(page, "Clear the filters")
    page.get_by_role("button", name=re.compile("^Failing")).click()
    expect(page.get_by_role("row")).to_have_count(2)
    page.get_by_role("link", name="broken").click()
    expect(region(page, "Why it does not start")).to_contain_text("no database")


def test_a_waterfall_nests_each_hop_inside_its_caller(up: Up, visit: Visitor) -> None:
    page = visit(up, "calls?show=failed&id=refused")
    hops = page.get_by_role("table", name="Hops")
    expect(hops).to_contain_text("faulty500")
    press(page, "Recent")
    page.get_by_label("Call id").fill("three-deep")
    expect(hops.get_by_role("link")).to_have_text(["front", "middle", "back"])
    bars = [bar.bounding_box() for bar in hops.get_by_role("img").all()]
    for outer, inner in zip(bars, bars[1:]):
        assert outer["x"] <= inner["x"] and inner["width"] <= outer["width"]
    assert 0 < bars[2]["width"] < bars[0]["width"]


def test_no_graph_has_anything_on_top_of_anything_else(up: Up, visit: Visitor) -> None:
    outcome = visit.open(address(up)).evaluate(CHECK_LAYOUTS)
    assert outcome["faults"] == [] and outcome["drawn"] > 1000


def test_attestation(launch: Launcher, visit: Visitor) -> None:
    example = ROOT / "examples" / "confidential"
    up = launch(example / "stack.yml", args=["--attestation-policy", str(example / "policy.toml")])
    page = visit(up, "functions")
    expect(row(page, "tampered")).to_contain_text("Not attested")
    expect(row(page, "tampered")).to_contain_text(f"expected {'a1' * 6}…, found {'b2' * 6}…")
    expect(row(page, "approved")).to_contain_text("Simulated")
    page.get_by_role("link", name="approved").click()
    expect(page.get_by_text("Attestation: Simulated")).to_be_visible()
    expect(region(page, "Attestation")).to_contain_text("a1" * 48)


def test_before_a_stock_provider_it_shows_what_is_known(site: Site, visit: Visitor) -> None:
    with closing(StockProvider()) as provider:
        figlet = provider.add("figlet")
        provider.add("asleep", replicas=0)
        gateway = site.gateway(provider.address, secret_mount_path="secrets")
        page = visit(gateway, "functions", login=LOGIN)
        expect(row(page, "figlet")).to_contain_text("Ready")
        expect(row(page, "asleep")).to_contain_text("Idle")

        go(page, "functions/figlet.openfaas-fn/invoke")
        fill(page, Path="/echo", Body="through")
        press(page, "Send")
        expect(page.get_by_label("Body of the answer")).to_have_text("through")
        press(page, "Scale")
        confirm(page, "Scale", Replicas="3")
        assert figlet.replicas == 3

        go(page, "")
        expect(edge(page, "outside", "figlet")).to_have_count(1)
        expect(region(page, "Hops by transport")).to_contain_text("Plain TCP")
        go(page, "secrets")
        expect(page.get_by_role("alert")).to_contain_text("Cannot load the secrets")


def test_a_thousand_functions_keep_the_document_small(launch: Launcher, visit: Visitor) -> None:
    # They wait for their secret, so none takes a process.
    up = launch({f"f{n}": {"fprocess": "cat", "secrets": ["absent"]} for n in range(1, 1001)})
    for n in range(1, 101):
        assert up.call(f"f{n}").status_code == 503
    page = visit(up)
    expect(region(page, "Functions")).to_contain_text("1,000 failing")
    expect(region(page, "Chains")).to_contain_text("92 quieter edges left out")
    assert page.locator("*").count() < 600

    go(page, "functions")
    expect(page.get_by_text("1–50 of 1,000")).to_be_visible()  # noqa: RUF001
    assert page.locator("*").count() < 1600
    press(page, "Next")
    expect(page.get_by_role("row").nth(1)).to_contain_text("f51")
    press(page, "Function")
    press(page, "Function")
    expect(page.get_by_role("row").nth(1)).to_contain_text("f1000")
    page.get_by_label("Find a function").fill("f99")
    expect(page.get_by_role("row")).to_have_count(1 + 11)
