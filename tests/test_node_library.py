"""The Node library against servers of the tests' own, and its npm package in an empty project."""

from __future__ import annotations

import json
import subprocess
from pathlib import Path

import pytest

from harness import ROOT, need, unavailable, write_files

LIBRARY = ROOT / "chainlib-node"
SUITES = sorted(path.name for path in (LIBRARY / "test").glob("*.test.mjs"))


def run(command: list[str | Path], folder: Path) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=170)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def tools() -> Path:
    if not (LIBRARY / "node_modules").is_dir():
        unavailable("the Node tools are not installed: `scripts/setup.sh test` installs them")
    return LIBRARY / "node_modules"


@pytest.mark.usefixtures("tools")
@pytest.mark.parametrize("suite", SUITES)
def test_suite(suite: str) -> None:
    report = run([need("node"), "--test-reporter=tap", suite], LIBRARY / "test")
    assert "\nok 1 " in report and "\n# fail 0\n" in report


CALL = """
    const server = http.createServer((request, response) => {
      response.setHeader("content-type", "text/plain").end(`${request.url} ${request.headers["x-call-id"]}`);
    });
    process.env.QFAAS_SOCKET = "handler";
    server.listen("handler", async () => {
      console.log(await withContext({ "x-call-id": "7" }, () => invoke("pricing")));
      server.close();
    });
"""
IMPORTS = 'import * as http from "node:http";\nimport { invoke, withContext } from "qfaas";\n'
TYPES = """
    import axios from "axios";
    import * as undici from "undici";
    import { agents, CallError, chain, dispatcher, fanOut, fetch, type Route } from "qfaas";

    export const standard: typeof globalThis.fetch = fetch;
    export const client = axios.create({ ...agents() });
    export const wrapped: undici.Agent = dispatcher(new undici.Agent());
    export const route = async (): Promise<Route> => (await chain(["a", "b"], "text")).clone().route;
    export const totals = (): Promise<number[]> => fanOut<number>([["a", {}], "b"], { limit: 2 });
    export const step = (error: unknown) => (error instanceof CallError ? error.step : undefined);
    // @ts-expect-error: a callee is no number, so this passes only where the types were found
    export const wrong = () => fetch(1);
"""


def test_the_package_works_in_an_empty_project(tools: Path, tmp_path: Path) -> None:
    npm, node = need("npm"), need("node")
    pack = [npm, "pack", "--json", "--ignore-scripts", "--pack-destination", tmp_path]
    [packed] = json.loads(run(pack, LIBRARY))
    top = {file["path"].partition("/")[0] for file in packed["files"]}
    assert top == {"LICENSE", "README.md", "bundled", "package.json"}
    assert f'\nversion = "{packed["version"]}"\n' in (ROOT / "Cargo.toml").read_text()

    project = tmp_path / "project"
    requires = 'const http = require("node:http");\nconst { invoke, withContext } = require("qfaas");\n'
    typed = IMPORTS + CALL + TYPES
    files = {
        "plain.cjs": requires + CALL,
        "plain.mjs": IMPORTS + CALL,
        "typed.cts": typed,
        "typed.mts": typed,
    }
    write_files(project, {"package.json": "{}", **files})
    run([npm, "install", "--offline", "--no-audit", "--no-fund", tmp_path / packed["filename"]], project)
    assert [path.name for path in (project / "node_modules").glob("[!.]*")] == ["qfaas"]

    def works(script: str) -> bool:
        return run([node, "-r", LIBRARY / "test/fence.cjs", script], project) == "/function/pricing 7\n"

    assert works("plain.cjs") and works("plain.mjs")
    for name in ("@types", "axios", "undici"):
        (project / "node_modules" / name).symlink_to(tools / name)
    strict = ["--strict", "--module", "node16", "--target", "es2022", "--types", "node", "--skipLibCheck"]
    run([node, tools / "typescript/bin/tsc", *strict, "typed.cts", "typed.mts"], project)
    assert works("typed.cjs") and works("typed.mjs")
