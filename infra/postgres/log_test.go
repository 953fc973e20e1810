package postgres

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestTheLogIsBounded(t *testing.T) {
	dir := t.TempDir()
	log := &boundedLog{path: filepath.Join(dir, logName)}
	for i := range 400 {
		fmt.Fprintf(log, "%s line %d\n", strings.Repeat("x", 10_000), i)
	}
	entries, err := os.ReadDir(dir)
	if err != nil || len(entries) != 2 {
		t.Fatalf("got %v, %v", entries, err)
	}
	for _, entry := range entries {
		if info, err := entry.Info(); err != nil || info.Size() > maxLogBytes {
			t.Errorf("%s: %v, %v", entry.Name(), info, err)
		}
	}
	if quoted := log.quote(errors.New("failed")).Error(); !strings.HasSuffix(quoted, "line 399") || len(quoted) > 2*maxQuoteBytes {
		t.Errorf("quoted %d bytes: %s", len(quoted), quoted)
	}
}
