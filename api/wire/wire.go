// Package wire holds the JSON shapes of the native API. The server's handlers,
// its OpenAPI document and the Go client all use these types, so they cannot
// drift apart. Struct tags carry each field's documentation and limits.
package wire

import "fmt"

// List is one page of a collection.
type List[T any] struct {
	Items      []T     `json:"items" nullable:"false"`
	NextCursor *string `json:"next_cursor" doc:"Pass as cursor to get the next page; null on the last."`
}

// Problem is an RFC 9457 problem document, the body of every error.
type Problem struct {
	Type      string `json:"type"`
	Title     string `json:"title"`
	Status    int    `json:"status"`
	Detail    string `json:"detail" doc:"The cause, for people."`
	Code      string `json:"code" doc:"The cause, for programs."`
	RequestID string `json:"request_id" doc:"Names the request in the server's log and the audit log."`
	Retryable bool   `json:"retryable" doc:"Whether the same request may succeed later."`
}

func (p *Problem) Error() string { return fmt.Sprintf("%s (%s)", p.Detail, p.Code) }
