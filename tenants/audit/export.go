package audit

import (
	"bufio"
	"context"
	"encoding/csv"
	"encoding/json"
	"io"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/tenants"
	"paddock/tenants/audit/internal/queries"
	"paddock/tenants/fault"
)

// Format is the form of an export.
type Format string

// The formats.
const (
	CSV       Format = "csv"
	JSONLines Format = "jsonl"
)

const exportBatch = 1000

// Export writes the matching events to w, oldest first, as far as the log
// reached when it began. The export is itself recorded. A refusal comes before
// the first write, and no connection is held while w is written to.
func (l *Log) Export(ctx context.Context, caller tenants.Caller, filter Filter, format Format, w io.Writer) error {
	const action = "audit.export"
	filter, err := l.admit(ctx, caller, action, filter)
	if err != nil {
		return err
	}
	if format != CSV && format != JSONLines {
		return l.Refused(ctx, caller, action, "", fault.Invalidf("format must be %s or %s", CSV, JSONLines))
	}
	var through int64
	err = l.db.InTenant(ctx, caller.Scope(), func(tx pgx.Tx) (err error) {
		if through, err = queries.New(tx).Head(ctx); err != nil {
			return err
		}
		return Append(ctx, tx, caller, Entry{Action: action, Target: string(caller.Tenant), Subject: filter.Subject})
	})
	if err != nil {
		return err
	}
	for first := true; ; first = false {
		events, err := l.read(ctx, caller, filter, through, exportBatch)
		if err != nil {
			return err
		}
		if format == CSV {
			err = writeCSV(w, events, first)
		} else {
			err = writeJSONLines(w, events)
		}
		if err != nil || len(events) < exportBatch {
			return err
		}
		filter.After = events[len(events)-1].Seq
	}
}

func writeJSONLines(w io.Writer, events []Event) error {
	buffer := bufio.NewWriter(w)
	encoder := json.NewEncoder(buffer)
	for _, event := range events {
		if err := encoder.Encode(event); err != nil {
			return err
		}
	}
	return buffer.Flush()
}

func writeCSV(w io.Writer, events []Event, header bool) error {
	var records [][]string
	if header {
		records = append(records, []string{"seq", "time", "actor", "subject", "action", "target", "outcome", "code", "ip", "request_id"})
	}
	for _, e := range events {
		record := []string{
			strconv.FormatInt(e.Seq, 10), e.Time.Format(time.RFC3339Nano), e.Actor, e.Subject,
			e.Action, e.Target, string(e.Outcome), e.Code, e.IP, string(e.Request),
		}
		for i, cell := range record {
			record[i] = tenants.CSVText(cell)
		}
		records = append(records, record)
	}
	return csv.NewWriter(w).WriteAll(records)
}
