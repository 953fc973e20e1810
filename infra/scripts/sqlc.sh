#!/usr/bin/env bash
# Compiles each package's *.sql files into its internal/queries package.
# Usage: infra/scripts/sqlc.sh [PACKAGE_DIR...]   (default: every package with SQL)
set -euo pipefail
cd "$(dirname "$0")/../.."

# Columns that hold an identifier, with its type in tenants/id.
id_columns=(
  '*.tenant_id=Tenant' 'tenants.id=Tenant'
  '*.key_id=Key' 'api_keys.id=Key'
  '*.sandbox_id=Sandbox' 'sandboxes.id=Sandbox' 'sandboxes.parent_id=Sandbox'
  '*.operation_id=Operation' 'operations.id=Operation'
  '*.checkpoint_id=Checkpoint' 'checkpoints.id=Checkpoint' 'sandboxes.recovered_from=Checkpoint'
  '*.*snapshot_id=Snapshot' 'snapshots.id=Snapshot'
  '*.node_id=Node' 'nodes.id=Node'
  '*.request_id=Request'
  '*.template_id=Template' 'templates.id=Template'
  '*.*build_id=Build' 'builds.id=Build'
  '*.person_id=Person' 'people.id=Person'
  '*.member_id=Member' 'members.id=Member'
  '*.sign_in_id=SignIn' 'sign_ins.id=SignIn'
  'invitations.id=Invitation'
)

packages=("$@")
if [ $# -eq 0 ]; then
  mapfile -t packages < <(git ls-files -co --exclude-standard '*.sql' ':!migrations' | xargs -n1 dirname | sort -u)
fi

config=$(mktemp .sqlc-XXXXXX.yaml)
trap 'rm -f "$config"' EXIT
{
  echo 'version: "2"'
  echo 'sql:'
  for package in "${packages[@]}"; do
    cat <<YAML
- engine: postgresql
  schema: migrations
  queries: $package
  gen:
    go:
      package: queries
      out: $package/internal/queries
      sql_package: pgx/v5
      omit_unused_structs: true
      emit_pointers_for_null_types: true
      overrides:
      - {db_type: timestamptz, go_type: time.Time}
      - {db_type: timestamptz, nullable: true, go_type: {import: time, type: Time, pointer: true}}
YAML
    for column in "${id_columns[@]}"; do
      echo "      - {column: '${column%=*}', go_type: paddock/tenants/id.${column#*=}}"
    done
  done
} >"$config"
.tools/bin/sqlc generate --file "$config"
