package db

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"

	"paddock/migrations"
)

const (
	migrationLock = 0x70616464_6f636b00 // "paddock", as an advisory lock's key
	migrationWait = 10 * time.Minute    // for another server's migration
	migrationPoll = 50 * time.Millisecond
)

// prepare checks the database and migrates it, one server at a time. It returns
// the name of the schema that holds the tables.
func prepare(ctx context.Context, config *pgx.ConnConfig) (string, error) {
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return "", err
	}
	defer conn.Close(ctx) // frees the lock

	if encoding := conn.PgConn().ParameterStatus("server_encoding"); encoding != "UTF8" {
		return "", fmt.Errorf("the database's encoding is %s; Paddock needs UTF8", encoding)
	}
	if err := lockMigrations(ctx, conn); err != nil {
		return "", fmt.Errorf("waiting for another server to migrate the database: %w", err)
	}
	if err := migrate(ctx, config); err != nil {
		return "", err
	}
	var schema string
	err = conn.QueryRow(ctx, "SELECT current_schema()::text").Scan(&schema)
	return schema, err
}

// lockMigrations polls, because a statement that blocked would hold a snapshot,
// and the lock's owner would wait for that if it built an index concurrently.
func lockMigrations(ctx context.Context, conn *pgx.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, migrationWait)
	defer cancel()
	for {
		var locked bool
		if err := conn.QueryRow(ctx, "SELECT pg_try_advisory_lock($1)", int64(migrationLock)).Scan(&locked); err != nil || locked {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(migrationPoll):
		}
	}
}

func migrate(ctx context.Context, config *pgx.ConnConfig) error {
	handle := stdlib.OpenDB(*config)
	defer handle.Close()
	provider, err := goose.NewProvider(goose.DialectPostgres, handle, migrations.Files, goose.WithDisableGlobalRegistry(true))
	if err != nil {
		return fmt.Errorf("reading the migrations: %w", err)
	}
	current, known, err := provider.GetVersions(ctx)
	if err != nil {
		return fmt.Errorf("reading the schema's version: %w", err)
	}
	if current > known {
		return fmt.Errorf("the database's schema is at version %d, but this build of Paddock knows only %d: run a newer build", current, known)
	}
	if err := migrateJobs(ctx, config); err != nil {
		return fmt.Errorf("migrating the job queue: %w", err)
	}
	if _, err := provider.Up(ctx); err != nil {
		return fmt.Errorf("migrating the database: %w", err)
	}
	return nil
}

// migrateJobs makes River's tables. Our migrations then say who may use them.
func migrateJobs(ctx context.Context, config *pgx.ConnConfig) error {
	poolConfig, err := pgxpool.ParseConfig("")
	if err != nil {
		return err
	}
	poolConfig.ConnConfig = config
	pool, err := pgxpool.NewWithConfig(ctx, poolConfig)
	if err != nil {
		return err
	}
	defer pool.Close()
	migrator, err := rivermigrate.New(riverpgxv5.New(pool), &rivermigrate.Config{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	_, err = migrator.Migrate(ctx, rivermigrate.DirectionUp, nil)
	return err
}
