package output

import (
	"bytes"
	"slices"
	"testing"
	"testing/synctest"

	"pgregory.net/rapid"
)

const maxAppend = 40

// model is a log that forgets nothing.
type model struct {
	log     *Log
	data    []byte
	streams []Stream // of each byte
	closed  bool
	readers []*modelReader
}

type modelReader struct {
	*Reader
	offset   uint64
	promised uint64 // the log held everything from here when the reader came
}

func (m *model) fits() bool {
	m.log.mu.Lock()
	defer m.log.mu.Unlock()
	return m.log.trim()
}

func (m *model) read(t *rapid.T, r *modelReader) {
	piece, state := r.Next()
	if atEnd := r.offset == uint64(len(m.data)); atEnd != (state != More) || (state == Ended) != (atEnd && m.closed) {
		t.Fatalf("state %d at %d of %d", state, r.offset, len(m.data))
	}
	if piece.Offset != r.offset+piece.Gap+uint64(len(piece.Data)) || state == More && piece.Offset == r.offset {
		t.Fatalf("%+v does not follow offset %d", piece, r.offset)
	}
	if piece.Gap > 0 && piece.Offset > r.promised {
		t.Fatalf("output up to %d was dropped under a reader", piece.Offset)
	}
	if piece.Gap == 0 && (!bytes.Equal(piece.Data, m.data[r.offset:piece.Offset]) ||
		slices.Contains(m.streams[r.offset:piece.Offset], 1-piece.Stream)) {
		t.Fatalf("%+v is not what was written", piece)
	}
	r.offset = piece.Offset
}

func TestLogAgainstModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		budget := &Budget{Chunk: 16, Floor: 120, Ceiling: 400, Total: 500}
		models := []*model{{log: NewLog(budget)}, {log: NewLog(budget)}}
		pick := func(t *rapid.T) *model { return models[rapid.IntRange(0, 1).Draw(t, "log")] }
		pickReader := func(t *rapid.T) (*model, int) {
			m := pick(t)
			if len(m.readers) == 0 {
				t.Skip()
			}
			return m, rapid.IntRange(0, len(m.readers)-1).Draw(t, "reader")
		}
		t.Repeat(map[string]func(*rapid.T){
			"write": func(t *rapid.T) {
				m := pick(t)
				for n := rapid.IntRange(1, 8).Draw(t, "writes"); n > 0 && !m.closed && m.fits(); n-- {
					data := rapid.SliceOfN(rapid.Byte(), 0, maxAppend).Draw(t, "data")
					stream := Stream(rapid.IntRange(0, 1).Draw(t, "stream"))
					m.log.Append(stream, data)
					m.data = append(m.data, data...)
					m.streams = append(m.streams, slices.Repeat([]Stream{stream}, len(data))...)
					clear(data)
				}
			},
			"attach": func(t *rapid.T) {
				m := pick(t)
				offset := rapid.Uint64Range(0, uint64(len(m.data))+1).Draw(t, "offset")
				r, ok := m.log.NewReader(offset)
				if ok != (offset <= uint64(len(m.data))) {
					t.Fatalf("attach at %d of %d: %v", offset, len(m.data), ok)
				}
				if ok {
					m.readers = append(m.readers, &modelReader{r, offset, m.log.start})
				}
			},
			"read": func(t *rapid.T) {
				m, i := pickReader(t)
				for range rapid.IntRange(1, 6).Draw(t, "reads") {
					m.read(t, m.readers[i])
				}
			},
			"detach": func(t *rapid.T) {
				m, i := pickReader(t)
				m.readers[i].Close()
				m.readers = slices.Delete(m.readers, i, i+1)
			},
			"end": func(t *rapid.T) {
				m := pick(t)
				if len(m.data) < 200 {
					t.Skip()
				}
				m.log.Close()
				m.closed = true
				if m.log.Drop() != (len(m.readers) == 0) {
					t.Fatalf("Drop disregards %d readers", len(m.readers))
				}
			},
			"": func(t *rapid.T) {
				held := 0
				for _, m := range models {
					behind := slices.ContainsFunc(m.readers, func(r *modelReader) bool { return r.offset < m.log.End() })
					if !m.fits() && !behind {
						t.Fatal("the writer waits for nobody")
					}
					if m.log.Held() > budget.Ceiling+maxAppend+chunkOverhead {
						t.Fatalf("a log holds %d bytes", m.log.Held())
					}
					held += m.log.Held()
				}
				if held != budget.Used() || held > budget.Total+len(models)*(budget.Floor+maxAppend+chunkOverhead) {
					t.Fatalf("the logs hold %d bytes, and the budget counts %d", held, budget.Used())
				}
			},
		})
	})
}

func TestWriterWaitsForReader(t *testing.T) {
	for name, free := range map[string]func(*Log, *Reader){
		"read":    func(_ *Log, r *Reader) { r.Next() },
		"leave":   func(_ *Log, r *Reader) { r.Close() },
		"unblock": func(l *Log, _ *Reader) { l.Unblock() },
	} {
		synctest.Test(t, func(t *testing.T) {
			log := NewLog(&Budget{Ceiling: 100, Total: 100})
			reader, _ := log.NewReader(0)
			log.Append(Stdout, make([]byte, 200))
			<-reader.Ready()
			passed := make(chan struct{}, 1)
			go func() {
				log.WaitForRoom()
				passed <- struct{}{}
			}()
			if synctest.Wait(); len(passed) > 0 {
				t.Fatalf("%s: the writer did not wait", name)
			}
			free(log, reader)
			<-passed
		})
	}
}
