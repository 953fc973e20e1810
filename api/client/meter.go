package client

import "io"

// Meter is told how a transfer proceeds, perhaps from another goroutine.
type Meter interface {
	// Expect gives the bytes of all the files, where that is known.
	Expect(total int64)
	Advance(bytes int)
}

// WithMeter returns the same files, whose transfers report to m.
func (f Files) WithMeter(m Meter) Files {
	f.meter = m
	return f
}

func (f Files) expect(total int64) {
	if f.meter != nil && total >= 0 {
		f.meter.Expect(total)
	}
}

func (f Files) metered(source io.Reader) io.Reader {
	if f.meter == nil {
		return source
	}
	return meteredReader{source, f.meter}
}

type meteredReader struct {
	source io.Reader
	meter  Meter
}

func (r meteredReader) Read(data []byte) (int, error) {
	n, err := r.source.Read(data)
	r.meter.Advance(n)
	return n, err
}
