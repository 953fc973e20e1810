package db

import "context"

// Restoring reports whether the database is from a backup that an operator has not finished restoring.
// Meanwhile its rows may be older than the world, so nothing is deleted, recovered or charged on their word.
func (d *DB) Restoring(ctx context.Context) (restoring bool, err error) {
	err = d.System().QueryRow(ctx, "SELECT restoring_since IS NOT NULL FROM service_clock").Scan(&restoring)
	return restoring, err
}
