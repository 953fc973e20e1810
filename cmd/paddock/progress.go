package main

import (
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"
)

// transferBar shows a copy's progress. It is a client.Meter, and appears with
// the first news, so that a refusal leaves no empty bar behind.
type transferBar struct {
	out   io.Writer
	name  string
	total atomic.Int64 // 0 if it is unknown

	once     sync.Once
	progress *mpb.Progress
	bar      *mpb.Bar // nil if it never appeared
}

func showsOnTerminal(stream io.Writer) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func (t *transferBar) Expect(total int64) { t.total.Store(total) }

func (t *transferBar) Advance(bytes int) {
	if t.once.Do(t.show); t.bar != nil {
		t.bar.IncrBy(bytes)
	}
}

func (t *transferBar) show() {
	filler, amount := mpb.BarFillerBuilder(mpb.BarStyle()), decor.CountersKibiByte("% .1f / % .1f", decor.WCSyncSpace)
	if t.total.Load() == 0 {
		filler, amount = mpb.NopStyle(), decor.CurrentKibiByte("% .1f", decor.WCSyncSpace)
	}
	t.progress = mpb.New(mpb.WithOutput(t.out), mpb.WithWidth(40))
	// With no total at its making, a bar ends only when it is told to.
	t.bar = t.progress.New(0, filler, mpb.PrependDecorators(decor.Name(fmt.Sprintf("%.30s", escape(t.name)))),
		mpb.AppendDecorators(amount, decor.AverageSpeed(decor.SizeB1024(0), "% .1f", decor.WCSyncSpace)))
	t.bar.SetTotal(t.total.Load(), false)
}

// finish draws the bar for the last time. An upload that has failed may still report after it.
func (t *transferBar) finish(succeeded bool) {
	switch t.once.Do(func() {}); {
	case t.bar == nil:
		return
	case succeeded:
		t.bar.SetTotal(-1, true)
	default:
		t.bar.Abort(false)
	}
	t.progress.Wait()
}
