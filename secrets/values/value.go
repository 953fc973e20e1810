package values

import (
	"fmt"
	"io"
)

const redacted = "[redacted]"

// Value is a secret's text. It is redacted when printed, logged or marshalled.
// The zero Value is empty.
type Value struct {
	text *string // a pointer, so that it prints as an address where Format is not called
}

// NewValue wraps text.
func NewValue(text string) Value { return Value{&text} }

// Reveal returns the text.
func (v Value) Reveal() string {
	if v.text == nil {
		return ""
	}
	return *v.text
}

// Format implements fmt.Formatter, for every verb.
func (Value) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, redacted) }

// MarshalText implements encoding.TextMarshaler, for JSON and logs.
func (Value) MarshalText() ([]byte, error) { return []byte(redacted), nil }
