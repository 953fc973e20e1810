package client

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"paddock/api/wire"
)

// CodeUnexpectedResponse is the code of a problem that the client made up for
// an error reply that was no problem document, such as a proxy's.
const CodeUnexpectedResponse = "unexpected_response"

const maxProblemBytes = 64 << 10

// ConnectionError means that the server's answer did not arrive, or not whole.
// The request may have been carried out.
type ConnectionError struct {
	URL string // the server's
	Err error
}

func (e *ConnectionError) Error() string {
	return fmt.Sprintf("the connection to %s failed: %v", e.URL, e.Err)
}

func (e *ConnectionError) Unwrap() error { return e.Err }

// HasCode reports whether err holds a problem with the given code.
func HasCode(err error, code string) bool {
	problem, ok := errors.AsType[*wire.Problem](err)
	return ok && problem.Code == code
}

func hasStatus(err error, status int) bool {
	problem, ok := errors.AsType[*wire.Problem](err)
	return ok && problem.Status == status
}

// readProblem turns an error reply into its problem.
func readProblem(response *http.Response) *wire.Problem {
	status := response.StatusCode
	body, err := io.ReadAll(io.LimitReader(response.Body, maxProblemBytes))
	var problem wire.Problem
	if err == nil && json.Unmarshal(body, &problem) == nil && problem.Code != "" {
		problem.Status = status
		return &problem
	}
	return &wire.Problem{
		Type: "about:blank", Title: http.StatusText(status), Status: status, Code: CodeUnexpectedResponse,
		Detail:    fmt.Sprintf("the server answered %d %s, and not as Paddock does", status, http.StatusText(status)),
		Retryable: status == http.StatusBadGateway || status == http.StatusServiceUnavailable || status == http.StatusGatewayTimeout,
	}
}
