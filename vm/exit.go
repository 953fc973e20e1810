package vm

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"unicode"
)

const (
	// quoteBytes is how much of the console an error's text quotes.
	quoteBytes = 1500
	panicWords = "Kernel panic - not syncing: "
)

// ExitError says how a VMM ended. It matches ErrNotRunning, and ErrGuestPanic
// if the console shows a panic.
type ExitError struct {
	// Status is such as "signal: killed", or empty for a VMM that was adopted.
	Status string
	// Console is the end of the VMM's own output and its guest's, made printable.
	// The guest can write what it likes there.
	Console string
}

func exitError(spec Spec, state *os.ProcessState) *ExitError {
	console, _ := os.ReadFile(filepath.Join(spec.RunDir, consoleFile)) // it may be gone with the machine
	e := &ExitError{Console: printable(string(console))}
	if state != nil {
		e.Status = state.String()
		if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signal() == syscall.SIGBUS {
			e.Status += ", as when the volume under its memory file is full"
		}
	}
	return e
}

func (e *ExitError) Error() string {
	text := "the VMM ended"
	if e.Status != "" {
		text += " (" + e.Status + ")"
	}
	// The cause of a panic comes before it. What follows is a trace.
	output, trace, panicked := strings.Cut(e.Console, panicWords)
	if panicked {
		reason, _, _ := strings.Cut(trace[:min(len(trace), quoteBytes)], "\n")
		text = ErrGuestPanic.Error() + " (" + reason + ") and " + text
		output += panicWords + reason
	}
	if output != "" {
		text += "; its last output:\n" + output[max(0, len(output)-quoteBytes):]
	}
	return strings.ToValidUTF8(text, "")
}

// Is implements errors.Is.
func (e *ExitError) Is(target error) bool {
	return target == ErrNotRunning || target == ErrGuestPanic && strings.Contains(e.Console, panicWords)
}

// printable drops what could act on a terminal or be refused by a database.
func printable(s string) string {
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if r == '\n' || unicode.IsPrint(r) {
			return r
		}
		return -1
	}, s))
}
