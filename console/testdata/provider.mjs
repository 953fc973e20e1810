// An OpenID provider with one client. Any login signs in, with any password. It prints its address, and ends with its input.
import { createServer } from "node:http";

const [modules, issuer, client_id, client_secret, redirect] = process.argv.slice(2);
const { default: Provider } = await import(`${modules}/oidc-provider/lib/index.js`);

const provider = new Provider(issuer, {
  clients: [{ client_id, client_secret, redirect_uris: [redirect] }],
  claims: { email: ["email", "email_verified"], profile: ["name"], groups: ["groups"] },
  pkce: { required: () => true },
  findAccount: (_, login) => ({
    accountId: login,
    claims: () => ({ sub: login, name: login, email: `${login}@example.com`, email_verified: true, groups: ["staff", "engineering"] }),
  }),
});
provider.proxy = true;

const server = createServer(provider.callback()).listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}`));
process.stdin.on("end", () => process.exit()).resume();
