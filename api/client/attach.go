package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"paddock/api/wire"
)

const (
	inputChunkBytes = 256 << 10
	maxInputPause   = 250 * time.Millisecond
)

// Stdio is the local ends of a process. Any field may be nil.
type Stdio struct {
	// Stdin is copied to the process, whose input ends with it. A Read that is
	// blocked when the process exits is left behind, and its bytes are dropped.
	Stdin  io.Reader
	Stdout io.Writer
	Stderr io.Writer
	// Resize brings each new size of the process's terminal.
	Resize <-chan wire.PTY
	// OnGap is told how many bytes of output were dropped while nobody read.
	OnGap func(bytes int64)
}

// Attach connects stdio to a process, from its first byte of output, and returns
// how the process ended. After an error the process runs on.
func (c *Client) Attach(ctx context.Context, sandbox, process string, stdio Stdio) (wire.Exit, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	inputFailure := make(chan error, 1)
	if stdio.Stdin != nil {
		go func() {
			if err := c.copyInput(ctx, sandbox, process, stdio.Stdin); err != nil && ctx.Err() == nil {
				inputFailure <- err
				cancel(err)
			}
		}()
	}
	if stdio.Resize != nil {
		go c.copySizes(ctx, sandbox, process, stdio.Resize)
	}
	exit, err := c.copyOutput(ctx, sandbox, process, stdio)
	if err != nil && len(inputFailure) > 0 {
		err = fmt.Errorf("forwarding input: %w", <-inputFailure)
	}
	return exit, err
}

func (c *Client) copyOutput(ctx context.Context, sandbox, process string, stdio Stdio) (exit wire.Exit, _ error) {
	for event, err := range c.ProcessEvents(ctx, sandbox, process, "") {
		switch {
		case event.Exit != nil:
			exit = *event.Exit
		case len(event.Stdout) > 0 && stdio.Stdout != nil:
			_, err = stdio.Stdout.Write(event.Stdout)
		case len(event.Stderr) > 0 && stdio.Stderr != nil:
			_, err = stdio.Stderr.Write(event.Stderr)
		case event.Gap > 0 && stdio.OnGap != nil:
			stdio.OnGap(event.Gap)
		}
		if err != nil {
			return exit, err
		}
	}
	return exit, nil
}

// copyInput returns nil once source has ended or the process wants no more.
func (c *Client) copyInput(ctx context.Context, sandbox, process string, source io.Reader) error {
	chunk := make([]byte, inputChunkBytes)
	for {
		n, readErr := source.Read(chunk)
		ended := errors.Is(readErr, io.EOF)
		if n > 0 || ended {
			err := c.inputWhenRead(ctx, sandbox, process, wire.Input{Data: chunk[:n], Close: ended})
			if HasCode(err, "stdin_closed") || HasCode(err, "process_exited") || HasCode(err, "no_such_process") {
				return nil
			}
			if err != nil || ended {
				return err
			}
		}
		if readErr != nil {
			return readErr
		}
	}
}

// inputWhenRead blocks, as a pipe does, for as long as the process is not reading.
func (c *Client) inputWhenRead(ctx context.Context, sandbox, process string, input wire.Input) error {
	for pause := time.Millisecond; ; pause = min(2*pause, maxInputPause) {
		err := c.Input(ctx, sandbox, process, input)
		// Bytes that may have arrived cannot be sent again, but a close can.
		again := HasCode(err, "stdin_full") || HasCode(err, "outcome_unknown") && len(input.Data) == 0
		if !again {
			return err
		}
		if err := sleep(ctx, pause); err != nil {
			return err
		}
	}
}

func (c *Client) copySizes(ctx context.Context, sandbox, process string, sizes <-chan wire.PTY) {
	for {
		select {
		case <-ctx.Done():
			return
		case size, open := <-sizes:
			if !open {
				return
			}
			_ = c.Resize(ctx, sandbox, process, size) // a stale size is no reason to end a session
		}
	}
}
