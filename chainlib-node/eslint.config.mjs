// For all JavaScript and TypeScript in the repository: `make lint` runs ESLint from its root.
import { fileURLToPath } from "node:url";

import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import globals from "globals";
import typescript from "typescript-eslint";

export default defineConfig(
  { ignores: ["target/", ".venv/", ".node/", "chainlib-node/bundled/"] },
  js.configs.recommended,
  {
    languageOptions: { globals: globals.node },
    rules: {
      eqeqeq: ["error", "smart"],
      "no-unused-vars": ["error", { argsIgnorePattern: "^_" }],
      "no-var": "error",
      "prefer-const": "error",
    },
  },
  { files: ["**/*.js"], languageOptions: { sourceType: "commonjs" } },
  { files: ["dashboard/**/*.js"], languageOptions: { sourceType: "module", globals: globals.browser } },
  { files: ["**/*.{ts,mts,cts}"], extends: [typescript.configs.strict] },
  {
    files: ["chainlib-node/src/**/*.{ts,mts}"],
    extends: [typescript.configs.strictTypeChecked],
    languageOptions: {
      parserOptions: { projectService: true, tsconfigRootDir: fileURLToPath(new URL(".", import.meta.url)) },
    },
    rules: {
      "@typescript-eslint/no-confusing-void-expression": "off",
      // Objects come from other copies of undici, so they are known by shape.
      "@typescript-eslint/no-unsafe-class-instance-assignment": "off",
      "@typescript-eslint/restrict-template-expressions": ["error", { allowNumber: true }],
    },
  },
);
