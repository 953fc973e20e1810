// Package migrations holds the database schema, as numbered SQL files that
// never change once released. Package db applies them.
package migrations

import "embed"

// Files are the migrations, in goose's format.
//
//go:embed *.sql
var Files embed.FS
