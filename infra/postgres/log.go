package postgres

import (
	"bytes"
	"fmt"
	"os"
	"sync"
)

const (
	maxLogBytes   = 1 << 20 // for the log file, and again for the one before it
	maxQuoteBytes = 2048
)

// boundedLog takes the server's output. It keeps the end in memory too, so that
// an error can quote it even when the disk is full.
type boundedLog struct {
	path string

	mu   sync.Mutex
	tail []byte
}

// Write never fails: the server must not stop for want of a log.
func (l *boundedLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tail = append(l.tail, p...)
	l.tail = l.tail[max(0, len(l.tail)-maxQuoteBytes):]

	if info, err := os.Stat(l.path); err == nil && info.Size()+int64(len(p)) > maxLogBytes {
		_ = os.Rename(l.path, l.path+".1")
	}
	if file, err := os.OpenFile(l.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err == nil {
		_, _ = file.Write(p)
		file.Close()
	}
	return len(p), nil
}

// quote adds the end of the log to err.
func (l *boundedLog) quote(err error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return fmt.Errorf("%w; %s ends:\n%s", err, l.path, bytes.TrimSpace(l.tail))
}
