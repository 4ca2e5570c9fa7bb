// Compiles src/ into bundled/, or with --check fails if bundled/ is stale.
// bundled/ is committed because the qfaas binary embeds it, and `cargo build` must not need npm.
import { spawnSync } from "node:child_process";
import fs from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

const here = fileURLToPath(new URL(".", import.meta.url));
const bundled = join(here, "bundled");

function compile(folder) {
  const tsc = join(here, "node_modules/typescript/bin/tsc");
  if (spawnSync(process.execPath, [tsc, "-p", here, "--outDir", folder], { stdio: "inherit" }).status !== 0) {
    return false;
  }
  const source = fs.readFileSync(join(here, "package.json"), "utf8").replaceAll("./bundled/", "./");
  const { name, version, license, type, main, types, exports } = JSON.parse(source);
  const manifest = JSON.stringify({ name, version, license, type, main, types, exports }, null, 2);
  fs.writeFileSync(join(folder, "package.json"), `${manifest}\n`);
  return true;
}

function isCurrent(fresh) {
  const read = (path) => (fs.existsSync(path) ? fs.readFileSync(path, "utf8") : undefined);
  const names = new Set([...fs.readdirSync(fresh), ...fs.readdirSync(bundled)]);
  const stale = [...names].filter((name) => read(join(fresh, name)) !== read(join(bundled, name)));
  if (stale.length > 0) {
    console.error(`chainlib-node/bundled is stale (${stale.join(", ")}): run \`npm run build\` in chainlib-node.`);
  }
  return stale.length === 0;
}

const fresh = fs.mkdtempSync(join(tmpdir(), "qfaas-bundle-"));
try {
  if (!compile(fresh)) {
    process.exitCode = 1;
  } else if (process.argv.includes("--check")) {
    process.exitCode = isCurrent(fresh) ? 0 : 1;
  } else {
    fs.rmSync(bundled, { recursive: true, force: true });
    fs.mkdirSync(bundled);
    fs.cpSync(fresh, bundled, { recursive: true });
  }
} finally {
  fs.rmSync(fresh, { recursive: true });
}
