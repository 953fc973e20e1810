package db

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"paddock/tenants/fault"
)

// translate turns a database that is down, busy or full into a fault. Any other
// error, and any that follows the end of ctx, passes through.
func translate(ctx context.Context, err error) error {
	if err == nil || ctx.Err() != nil {
		return err
	}
	if _, ok := errors.AsType[*fault.Error](err); ok {
		return err
	}
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return translateCode(refusal.Code, err)
	}
	_, connecting := errors.AsType[*pgconn.ConnectError](err)
	_, network := errors.AsType[net.Error](err)
	if connecting || network || errors.Is(err, pgconn.ErrConnClosed) || errors.Is(err, io.ErrUnexpectedEOF) {
		return unavailable(err)
	}
	return err
}

// translateCode classifies err by its SQLSTATE.
func translateCode(code string, err error) error {
	switch {
	case code == "53100":
		return fault.New(fault.NoSpace, "database_full", "the database's disk is full").Because(err)
	case code == "22021", code == "22P05":
		return fault.Invalidf("text must be valid UTF-8 with no NUL byte").Because(err)
	case strings.HasPrefix(code, "08"), // a broken connection
		strings.HasPrefix(code, "40"), // a deadlock
		strings.HasPrefix(code, "53"), // out of memory or connections
		strings.HasPrefix(code, "57"), // shutting down, starting up or timed out
		code == "25P03",               // idle for too long
		code == "25006",               // a standby, during a failover
		code == "55P03":               // a lock that was not free
		return unavailable(err)
	}
	return err
}

func unavailable(cause error) error {
	return fault.New(fault.Unavailable, "database_unavailable", "the database is unavailable").Because(cause)
}
