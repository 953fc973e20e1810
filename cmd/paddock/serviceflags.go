package main

import (
	"os"

	"github.com/spf13/pflag"

	"paddock/infra/roles"
	"paddock/secrets/vault"
)

func vaultFlags(flags *pflag.FlagSet, c *vault.Config) {
	flags.StringVar(&c.Address, "vault-addr", "", "the `URL` of Vault (default: an encrypted store in --data)")
	flags.StringVar(&c.CAFile, "vault-ca-file", "", "a PEM `file` of roots for Vault's certificate")
	flags.StringVar(&c.Namespace, "vault-namespace", "", "Vault's `namespace`")
	flags.StringVar(&c.Token, "vault-token", "", "log in with this `token`; prefer the variable or a file")
	flags.StringVar(&c.TokenFile, "vault-token-file", "", "log in with the token in this `file`")
	flags.StringVar(&c.RoleID, "vault-role-id", "", "log in by AppRole, with this role `ID`")
	flags.StringVar(&c.SecretID, "vault-secret-id", "", "AppRole's secret `ID`; prefer the variable or a file")
	flags.StringVar(&c.SecretIDFile, "vault-secret-id-file", "", "a `file` with AppRole's secret ID")
	flags.StringVar(&c.KubernetesRole, "vault-kubernetes-role", "", "log in by Kubernetes, as this `role`")
	flags.StringVar(&c.KubernetesJWTFile, "vault-kubernetes-jwt-file", "", "the `file` of the service account's token (default: the pod's)")
	flags.StringVar(&c.AuthMount, "vault-auth-mount", "", "the login method's `mount` (default: its name)")
	flags.StringVar(&c.KVMount, "vault-kv-mount", vault.DefaultKVMount, "the `mount` of a KV v2 engine")
	flags.StringVar(&c.TransitMount, "vault-transit-mount", vault.DefaultTransitMount, "the `mount` of a transit engine")
	flags.StringVar(&c.TransitKey, "vault-transit-key", vault.DefaultTransitKey, "the transit `key` that wraps Paddock's keys")
}

// vaultLogin falls back on the variable that Vault's own tools read, if no other login is given.
func vaultLogin(c *vault.Config) {
	if c.Address != "" && c.Token+c.TokenFile+c.RoleID+c.KubernetesRole == "" {
		c.Token = os.Getenv("VAULT_TOKEN")
	}
}

func networkFlags(flags *pflag.FlagSet, o *roles.NetworkOptions) {
	flags.StringArrayVar(&o.AllowPrivate, "egress-allow-private", nil, "a private `CIDR` that tenants' rules may reach; repeatable")
	flags.StringVar(&o.Resolver, "egress-resolver", "", "the `HOST:PORT` of the DNS server for what tenants reach (default: the host's)")
	flags.StringVar(&o.CAFile, "egress-ca-file", "", "a PEM `file` of further roots for what tenants reach")
}
