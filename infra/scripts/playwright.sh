#!/usr/bin/env bash
# Installs Playwright's client, with no browser, into .tools/playwright. The browser template's long test drives it.
set -euo pipefail
cd "$(dirname "$0")/../.."
mkdir -p .tools/playwright
npm install --prefix .tools/playwright --no-audit --no-fund --ignore-scripts --save-exact --loglevel=error playwright-core@1.56.1
