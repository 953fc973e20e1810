package e2e

import (
	"bytes"
	"encoding/json"
	"mime"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"paddock/api/wire"
	"paddock/e2e/stack"
)

// apiDocument is the OpenAPI document that a server serves.
type apiDocument struct {
	Paths      map[string]map[string]apiOperation
	Components struct{ Schemas map[string]apiSchema }

	operations map[string]apiOperation // by routeShape
	compiler   *jsonschema.Compiler
}

type apiOperation struct {
	Parameters  []struct{ Name, In string }
	RequestBody struct{ Content apiContent }
	Responses   map[string]struct{ Content apiContent }
	Security    []map[string][]string
}

type apiContent map[string]struct{ Schema apiSchema }

type apiSchema struct {
	Ref        string `json:"$ref"`
	Type       json.RawMessage
	Properties map[string]apiSchema
}

const apiDocumentURL = "urn:openapi"

var routePlaceholder = regexp.MustCompile(`\{\w+\}`)

// routeShape is "METHOD /path", without the query and the names of its parameters.
func routeShape(call string) string {
	route, _, _ := strings.Cut(call, "?")
	return routePlaceholder.ReplaceAllString(route, "{}")
}

func fetchAPIDocument(t *testing.T, server *stack.Tenant) *apiDocument {
	text := server.As("").Do(t, http.MethodGet, "/openapi.json", "").Body
	d := &apiDocument{operations: map[string]apiOperation{}, compiler: jsonschema.NewCompiler()}
	if err := json.Unmarshal(text, d); err != nil {
		t.Fatal(err)
	}
	for path, methods := range d.Paths {
		for method, operation := range methods {
			d.operations[routeShape(strings.ToUpper(method)+" "+path)] = operation
		}
	}
	d.compiler.AssertFormat()
	if err := d.compiler.AddResource(apiDocumentURL, stack.Must(jsonschema.UnmarshalJSON(bytes.NewReader(text)))(t)); err != nil {
		t.Fatal(err)
	}
	return d
}

// bodyFields returns nil for an operation that takes no JSON.
func (d *apiDocument) bodyFields(o apiOperation) map[string]apiSchema {
	return d.Components.Schemas[strings.TrimPrefix(o.RequestBody.Content["application/json"].Schema.Ref, "#/components/schemas/")].Properties
}

// validate checks a reply's status, media type and body against its operation.
func (d *apiDocument) validate(t *testing.T, o apiOperation, reply stack.Reply) {
	t.Helper()
	status := strconv.Itoa(reply.Status)
	if reply.Status >= http.StatusBadRequest {
		status = "default"
	}
	response, documented := o.Responses[status]
	if documented && len(response.Content) == 0 && len(reply.Body) == 0 {
		return
	}
	mediaType, _, _ := mime.ParseMediaType(reply.Header.Get("Content-Type"))
	content, documented := response.Content[mediaType]
	if !documented {
		t.Fatalf("the document has no %d of the type %q: %.300s", reply.Status, mediaType, reply.Body)
	}
	if mediaType == "application/json" || mediaType == "application/problem+json" {
		schema := stack.Must(d.compiler.Compile(apiDocumentURL + content.Schema.Ref))(t)
		if err := schema.Validate(stack.Must(jsonschema.UnmarshalJSON(bytes.NewReader(reply.Body)))(t)); err != nil {
			t.Errorf("%v\nin %s", err, reply.Body)
		}
	}
}

// wantProblemReply checks that a reply is a problem document whose code or detail has the given words.
func wantProblemReply(t *testing.T, what string, reply stack.Reply, status int, words string) {
	t.Helper()
	var p wire.Problem
	switch err := json.Unmarshal(reply.Body, &p); {
	case reply.Status != status || !strings.Contains(p.Code+" "+p.Detail, words):
		t.Errorf("%.200q: got %d %.400s, want %d with %q", what, reply.Status, reply.Body, status, words)
	case err != nil || reply.Header.Get("Content-Type") != "application/problem+json" || len(p.Detail) > 2000,
		p.Status != status || p.Code == "" || p.Detail == "" || p.RequestID != reply.Header.Get("X-Request-Id"):
		t.Errorf("%.200q: this is not a proper problem document: %v %.400s", what, reply.Header, reply.Body)
	}
}
