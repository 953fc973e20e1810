package main

import (
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"

	"github.com/spf13/cobra"
	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"
)

// transferBar shows a copy's progress on standard error. It is a client.Meter.
type transferBar struct {
	progress *mpb.Progress
	// bar appears with the first news, so that a refusal leaves no empty one behind.
	bar   func() *mpb.Bar
	shown atomic.Bool
	total atomic.Int64 // 0 if it is unknown
}

func showsOnTerminal(stream io.Writer) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func newTransferBar(cmd *cobra.Command, name string) *transferBar {
	t := &transferBar{progress: mpb.New(mpb.WithOutput(cmd.ErrOrStderr()), mpb.WithWidth(40))}
	t.bar = sync.OnceValue(func() *mpb.Bar {
		t.shown.Store(true)
		filler, amount := mpb.BarFillerBuilder(mpb.BarStyle()), decor.CountersKibiByte("% .1f / % .1f", decor.WCSyncSpace)
		if t.total.Load() == 0 {
			filler, amount = mpb.SpinnerStyle().PositionLeft(), decor.CurrentKibiByte("% .1f", decor.WCSyncSpace)
		}
		// With no total of its own, a bar ends only when it is told to.
		bar := t.progress.New(0, filler, mpb.PrependDecorators(decor.Name(fmt.Sprintf("%.30s", escape(name)))),
			mpb.AppendDecorators(amount, decor.AverageSpeed(decor.SizeB1024(0), "% .1f", decor.WCSyncSpace)))
		bar.SetTotal(t.total.Load(), false)
		return bar
	})
	return t
}

func (t *transferBar) Expect(total int64) { t.total.Store(total) }

func (t *transferBar) Advance(bytes int) { t.bar().IncrBy(bytes) }

// finish draws the bar for the last time.
func (t *transferBar) finish(succeeded bool) {
	switch {
	case !t.shown.Load():
		t.progress.Shutdown()
		return
	case succeeded:
		t.bar().SetTotal(-1, true)
	default:
		t.bar().Abort(false)
	}
	t.progress.Wait()
}
