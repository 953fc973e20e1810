# All that a Paddock server needs in Vault, with the default names: the KV v2
# mount "paddock", and the key "paddock" in the mount "transit". It cannot list
# secrets, nor read, export, rotate or delete the transit key.

# The secrets that tenants store.
path "paddock/data/tenants/+/values/*" {
  capabilities = ["create", "read", "update"]
}

# The platform's keys and authorities are written once and never replaced.
path "paddock/data/platform/*" {
  capabilities = ["create", "read"]
}

# So is each tenant's snapshot key.
path "paddock/data/tenants/+/keys/*" {
  capabilities = ["create", "read"]
}

# Deleting the metadata destroys every version. Only tenants' values are deleted.
path "paddock/metadata/tenants/+/values/*" {
  capabilities = ["delete"]
}

path "transit/encrypt/paddock" {
  capabilities = ["update"]
}

path "transit/decrypt/paddock" {
  capabilities = ["update"]
}

# These let a token do without Vault's "default" policy.
path "auth/token/lookup-self" {
  capabilities = ["read"]
}

path "auth/token/renew-self" {
  capabilities = ["update"]
}
