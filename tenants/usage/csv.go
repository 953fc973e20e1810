package usage

import (
	"encoding/csv"
	"io"
	"slices"
	"strconv"
	"time"

	"paddock/tenants"
)

// WriteCSV writes a header and the report's rows. Amounts are rounded for
// reading, and then repeated in the ledger's whole units.
func (r Report) WriteCSV(w io.Writer) error {
	out := csv.NewWriter(w)
	write := func(start, group string, amounts ...string) {
		record := slices.Concat([]string{start, tenants.CSVText(group)}, amounts)
		if r.GroupBy == "" {
			record = slices.Delete(record, 1, 2)
		}
		_ = out.Write(record) // Error reports it
	}
	write("start", string(r.GroupBy), "vcpu_seconds", "cpu_used_seconds", "memory_gib_seconds", "storage_gib_hours", "egress_bytes",
		"cost_usd", "vcpu_ms", "cpu_used_ms", "memory_mib_ms", "storage_kib_seconds")
	decimal := func(value float64, digits int) string { return strconv.FormatFloat(value, 'f', digits, 64) }
	whole := func(value int64) string { return strconv.FormatInt(value, 10) }
	for _, row := range r.Rows {
		write(row.Start.Format(time.RFC3339), row.Group,
			decimal(row.VCPUSeconds(), 3), decimal(row.CPUUsedSeconds(), 3), decimal(row.MemoryGiBSeconds(), 3), decimal(row.StorageGiBHours(), 6),
			whole(row.EgressBytes), row.Cost(r.Plan).Decimal(),
			whole(row.VCPUMillis), whole(row.CPUUsedMillis), whole(row.MemoryMiBMillis), whole(row.StorageKiBSeconds))
	}
	out.Flush()
	return out.Error()
}
