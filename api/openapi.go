package api

import (
	"context"
	"encoding/json"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"paddock/api/wire"
)

// OpenAPI returns the document that the handlers are registered with.
func OpenAPI() ([]byte, error) {
	_, document := build(Config{})
	return json.MarshalIndent(document, "", "  ")
}

// The names of the security schemes.
const (
	apiKeyScheme       = "apiKey"
	processTokenScheme = "processToken"
)

func newDocument() huma.Config {
	config := huma.DefaultConfig("Paddock", "1")
	config.Info.Description = "Sandboxes for AI agents, each in its own microVM."
	config.Info.License = &huma.License{Name: "Apache-2.0", Identifier: "Apache-2.0"}
	config.DocsPath, config.SchemasPath, config.CreateHooks = "", "", nil
	config.RejectUnknownQueryParameters = true
	config.Security = []map[string][]string{{apiKeyScheme: {}}}
	config.Components.SecuritySchemes = map[string]*huma.SecurityScheme{
		apiKeyScheme:       {Type: "http", Scheme: "bearer", Description: "An API key: pdk_ and 40 hex digits."},
		processTokenScheme: {Type: "http", Scheme: "bearer", Description: "The token of one process."},
	}
	config.Components.Schemas.RegisterTypeAlias(reflect.TypeFor[wire.OptionalTime](), reflect.TypeFor[*time.Time]())
	config.Components.Schemas.RegisterTypeAlias(reflect.TypeFor[problem](), reflect.TypeFor[wire.Problem]())
	return config
}

// refineSchemas says what struct tags cannot: that a field takes either of two types.
func refineSchemas(registry huma.Registry) {
	either := func(schema, property, other string) {
		parent := registry.Map()[schema]
		field := parent.Properties[property]
		parent.Properties[property] = &huma.Schema{Description: field.Description, OneOf: []*huma.Schema{{Ref: field.Ref}, {Type: other}}}
		parent.PrecomputeMessages()
	}
	either("Operation", "result", "null")
	either("Operation", "error", "null")
	either("Process", "exit", "null")
	either("CodeOutput", "error", "null")
	either("StartProcess", "pty", huma.TypeBoolean)
}

// An option changes the description of a route.
type option func(*server, *huma.Operation)

// route registers a handler under "METHOD /path", and so adds it to the document.
func route[In, Out any](s *server, pattern, name, summary string, handler func(context.Context, *In) (*Out, error), options ...option) {
	method, path, _ := strings.Cut(pattern, " ")
	operation := huma.Operation{
		Method: method, Path: path, OperationID: name, Summary: summary, MaxBodyBytes: -1, BodyReadTimeout: -1, // admit has read it
		Responses: map[string]*huma.Response{"default": {Description: "Error", Content: content[wire.Problem](s, problemType)}},
	}
	for _, apply := range options {
		apply(s, &operation)
	}
	huma.Register(s.api, operation, handler)
	if method == http.MethodPost {
		registered := s.api.OpenAPI().Paths[path].Post
		registered.Parameters = append(registered.Parameters, &huma.Param{
			Name: idempotencyHeader, In: "header", Schema: &huma.Schema{Type: huma.TypeString},
			Description: "For 24 hours, a repeat of the request has no further effect. The same key with another request is a 409.",
		})
	}
}

func content[T any](s *server, mediaType string) map[string]*huma.MediaType {
	return map[string]*huma.MediaType{mediaType: {Schema: s.api.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[T](), true, "")}}
}

func creates(_ *server, o *huma.Operation) { o.DefaultStatus = http.StatusCreated }

// streams documents a 200 whose body the handler writes itself.
func streams(description string, mediaTypes ...string) option {
	return func(_ *server, o *huma.Operation) {
		response := &huma.Response{Description: description, Content: map[string]*huma.MediaType{}}
		for _, mediaType := range mediaTypes {
			response.Content[mediaType] = &huma.MediaType{Schema: &huma.Schema{Type: huma.TypeString}}
		}
		o.Responses[strconv.Itoa(http.StatusOK)] = response
	}
}

// takesBytes documents a request body that the handler reads itself.
func takesBytes(_ *server, o *huma.Operation) {
	o.RequestBody = &huma.RequestBody{Content: map[string]*huma.MediaType{bytesType: {}}}
}

// takesToken opens a route to the token of the process in its path.
func takesToken(_ *server, o *huma.Operation) {
	o.Security = []map[string][]string{{apiKeyScheme: {}}, {processTokenScheme: {}}}
}

const (
	jsonType    = "application/json"
	problemType = "application/problem+json"
	bytesType   = "application/octet-stream"
	eventsType  = "text/event-stream"
)
