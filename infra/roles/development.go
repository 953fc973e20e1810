package roles

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"paddock/secrets/local"
	"paddock/tenants/db"
)

// What dev makes is refused elsewhere: its keys lie beside its data, and it hands
// out an API key with no limits. Only what dev itself made is marked, so that a
// dev that is pointed at production's services cannot lock production out.

// developmentSchema is empty. It marks dev's private database, and every dump of it.
const developmentSchema = "paddock_development"

func markDevelopmentDatabase(ctx context.Context, url string) error {
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	_, err = conn.Exec(ctx, "CREATE SCHEMA IF NOT EXISTS "+developmentSchema)
	return errors.Join(err, conn.Close(ctx))
}

func refuseDevelopmentDatabase(ctx context.Context, database *db.DB) error {
	var marked bool
	if err := database.System().QueryRow(ctx, "SELECT to_regnamespace($1) IS NOT NULL", developmentSchema).Scan(&marked); err != nil || !marked {
		return err
	}
	return errors.New("`paddock dev` made this database, and it holds development keys; give --database-url an empty one")
}

func (t trust) refuseDevelopment(ctx context.Context) error {
	made := t.authority.Development()
	if _, onDisk := t.store.(*local.Store); onDisk && !made { // the first release did not mark its authority
		_, err := t.store.Get(ctx, devKeyPath)
		made = err == nil
	}
	if made {
		return errors.New("this secret store holds development keys, which `paddock dev` made; use another --data, or with Vault another --vault-kv-mount")
	}
	return nil
}

func errDevelopmentWorker(data string) error {
	return fmt.Errorf("%s holds development keys, which `paddock dev` made; give the worker another --data", data)
}
