package policy

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Parse reads a profile in JSON or YAML and normalizes it. A failure is a
// *fault.Error that names the field and the reason.
func Parse(data []byte) (Profile, error) {
	if len(data) > MaxProfileBytes {
		return Profile{}, invalid("", "has more than %d bytes", MaxProfileBytes)
	}
	data = bytes.TrimPrefix(data, []byte("\xef\xbb\xbf"))
	p, err := parse(data)
	if err != nil && !json.Valid(data) {
		err = cmp.Or(foreignSyntax(data), err)
	}
	return p, err
}

func parse(data []byte) (Profile, error) {
	root, err := readTree(data)
	if err != nil {
		return Profile{}, err
	}
	var p Profile
	err = object(map[string]decoder{
		"default": text(&p.Default), "report_only": boolean(&p.ReportOnly),
		"allow": list(&p.Allow, ruleDecoder), "deny": list(&p.Deny, ruleDecoder),
	})("", root)
	if err != nil {
		return Profile{}, err
	}
	return Normalize(p)
}

func ruleDecoder(r *Rule) decoder {
	return object(map[string]decoder{
		"host": text(&r.Host), "cidr": text(&r.CIDR), "mode": text(&r.Mode), "all_ports": boolean(&r.AllPorts),
		"ports": list(&r.Ports, integer), "methods": list(&r.Methods, text), "paths": list(&r.Paths, text),
		"inject": textMap(&r.Inject), "env": textMap(&r.Env),
		"basic_auth": func(field string, n *yaml.Node) error {
			r.BasicAuth = new(BasicAuth)
			return object(map[string]decoder{
				"username": text(&r.BasicAuth.Username), "password": text(&r.BasicAuth.Password),
			})(field, n)
		},
	})
}

func readTree(data []byte) (*yaml.Node, error) {
	if json.Valid(data) { // YAML reads most JSON, but not all of its escapes and tabs
		tokens := json.NewDecoder(bytes.NewReader(data))
		tokens.UseNumber()
		return jsonTree(tokens), nil
	}
	documents := yaml.NewDecoder(bytes.NewReader(data))
	var first, second yaml.Node
	switch err := documents.Decode(&first); {
	case errors.Is(err, io.EOF):
		return nil, invalid("", `is empty; one that allows nothing is {"default": "deny"}`)
	case err != nil:
		return nil, invalid("", "is neither JSON nor YAML: %s%s", strings.TrimPrefix(err.Error(), "yaml: "), syntaxHint(data))
	case !errors.Is(documents.Decode(&second), io.EOF):
		return nil, invalid("", "has more text after its end")
	}
	return first.Content[0], nil
}

// jsonTree reads one value, which is known to be valid.
func jsonTree(tokens *json.Decoder) *yaml.Node {
	token, _ := tokens.Token()
	switch v := token.(type) {
	case json.Delim:
		n := &yaml.Node{Kind: yaml.SequenceNode}
		if v == '{' {
			n.Kind = yaml.MappingNode
		}
		for tokens.More() {
			n.Content = append(n.Content, jsonTree(tokens))
		}
		_, _ = tokens.Token()
		return n
	case string:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: v}
	case json.Number:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!int", Value: v.String()}
	case bool:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!bool", Value: strconv.FormatBool(v)}
	}
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null"}
}

// A decoder stores one node, or names the field at fault.
type decoder func(field string, n *yaml.Node) error

func expect(field string, n *yaml.Node, kind yaml.Kind, what string) error {
	switch {
	case n.Kind == yaml.AliasNode:
		return invalid(field, "YAML aliases are not supported")
	case n.Kind != kind || n.Tag == "!!null":
		return invalid(field, "must be %s", what)
	}
	return nil
}

func pairs(field string, n *yaml.Node, each func(field, key string, value *yaml.Node) error) error {
	if err := expect(field, n, yaml.MappingNode, "an object"); err != nil {
		return err
	}
	seen := map[string]bool{}
	for pair := range slices.Chunk(n.Content, 2) {
		key := pair[0].Value
		if pair[0].Kind != yaml.ScalarNode || len(key) > maxNameBytes {
			return invalid(field, "each key is text of at most %d bytes", maxNameBytes)
		}
		if seen[key] {
			return invalid(field+"."+key, "is given twice")
		}
		seen[key] = true
		if err := each(field+"."+key, key, pair[1]); err != nil {
			return err
		}
	}
	return nil
}

func object(fields map[string]decoder) decoder {
	return func(field string, n *yaml.Node) error {
		return pairs(field, n, func(field, key string, value *yaml.Node) error {
			decode, ok := fields[key]
			if !ok {
				return invalid(field, "unknown field; the fields here are %s", strings.Join(slices.Sorted(maps.Keys(fields)), ", "))
			}
			if value.Tag == "!!null" {
				return nil
			}
			return decode(field, value)
		})
	}
}

func textMap(into *map[string]string) decoder {
	return func(field string, n *yaml.Node) error {
		*into = map[string]string{}
		return pairs(field, n, func(field, key string, value *yaml.Node) error {
			(*into)[key] = value.Value
			return expect(field, value, yaml.ScalarNode, "text")
		})
	}
}

func list[T any](into *[]T, element func(*T) decoder) decoder {
	return func(field string, n *yaml.Node) error {
		if err := expect(field, n, yaml.SequenceNode, "a list"); err != nil {
			return err
		}
		if len(n.Content) > MaxRules {
			return invalid(field, "has %d items; no list may have more than %d", len(n.Content), MaxRules)
		}
		*into = make([]T, len(n.Content))
		for i, child := range n.Content {
			if err := element(&(*into)[i])(item(field, i), child); err != nil {
				return err
			}
		}
		return nil
	}
}

func text(into *string) decoder {
	return func(field string, n *yaml.Node) error {
		*into = n.Value
		return expect(field, n, yaml.ScalarNode, "text")
	}
}

func integer(into *int) decoder {
	return func(field string, n *yaml.Node) (err error) {
		if *into, err = strconv.Atoi(n.Value); err != nil || n.Kind != yaml.ScalarNode {
			return invalid(field, "must be one whole number")
		}
		return nil
	}
}

func boolean(into *bool) decoder {
	return func(field string, n *yaml.Node) error {
		if n.Tag != "!!bool" {
			return invalid(field, "must be true or false")
		}
		*into = strings.EqualFold(n.Value, "true")
		return nil
	}
}
