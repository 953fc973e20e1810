// Drives the Chromium at a preview's URL, and prints what it saw.
const dns = require("node:dns");

// The cluster is on loopback, and its sandbox domain does not resolve.
dns.promises.lookup = async () => [{ address: "127.0.0.1", family: 4 }];
const { chromium } = require("playwright-core");

async function drive(url, ...sites) {
  const browser = await chromium.connectOverCDP(url, { timeout: 0 });
  const first = browser.contexts()[0].pages()[0];
  const seen = { random: await first.evaluate(() => crypto.getRandomValues(new Uint32Array(4)).join()), pages: [] };
  const context = await browser.newContext();
  context.setDefaultTimeout(0);
  for (const site of sites) {
    const page = await context.newPage();
    seen.pages.push(await page.goto(site).then(
      async (reply) => `${reply.status()} ${await page.innerText("body")}`,
      (error) => error.message.match(/net::\w+/)[0],
    ));
    await page.close();
  }
  if (sites.length) {
    const page = await context.newPage();
    await page.setContent("<button onclick='this.textContent = 6 * 7'>Press</button>");
    await page.click("button");
    seen.button = await page.innerText("button");
    seen.screenshot = (await page.screenshot()).toString("base64");
  }
  await browser.close();
  console.log(JSON.stringify(seen));
}

drive(...process.argv.slice(2));
