package e2e

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"paddock/api/client"
	"paddock/api/wire"
	"paddock/e2e/stack"
	"paddock/tenants"
)

// routeWalk is a tenant with one of everything, and those who must not reach it.
type routeWalk struct {
	document *apiDocument
	owner    *stack.Tenant
	stranger *stack.Tenant // another tenant
	sibling  *stack.Tenant // the same tenant, bound to another subject
	token    *stack.Tenant // of a process that no case names

	present, absent *strings.Replacer // of the placeholders
	restore         *strings.Replacer // turns the absent IDs into the present ones
	auditSeq        int64
}

// routeStep is a case of the walk under way.
type routeStep struct {
	*testing.T
	*routeWalk
	routeCase
	operation apiOperation
}

func TestEveryRouteKeepsTenantsApart(t *testing.T) {
	t.Parallel()
	w := newRouteWalk(t, stack.Shared(t))
	unwalked := maps.Clone(w.document.operations)
	for _, c := range routeCases() {
		shape := routeShape(c.call)
		delete(unwalked, shape)
		t.Run(strings.ReplaceAll(shape, "/", " "), func(t *testing.T) {
			operation, documented := w.document.operations[shape]
			if !documented {
				t.Fatal("the OpenAPI document has no such operation")
			}
			s := routeStep{t, w, c, operation}
			before := s.witness()
			s.withoutKey()
			s.asOthers()
			s.withoutScope()
			s.withBadInput()
			if after := s.witness(); after != before {
				t.Errorf("calls that are not the owner's changed\n%s\nto\n%s", before, after)
			}
			s.asOwner()
		})
	}
	for shape := range unwalked {
		t.Errorf("routeCases has no case for %s", shape)
	}
}

func newRouteWalk(t *testing.T, cluster *stack.Cluster) *routeWalk {
	w := &routeWalk{owner: cluster.Tenant(t), stranger: cluster.Tenant(t)}
	w.document = fetchAPIDocument(t, w.owner)
	w.sibling, _ = w.owner.WithKey(t, wire.CreateKey{Subject: "someone else"})
	ids, names := makeRouteObjects(t, w.owner)
	w.token = w.owner.As(stack.Must(w.owner.Start(t.Context(), ids["sandbox"], wire.StartProcess{Command: "true"}))(t).Token)
	var existing, absent, restore []string
	for name, id := range ids {
		existing = append(existing, "{"+name+"}", id)
		unknown := id[:2] + strings.Repeat("a", len(id)-2)
		absent, restore = append(absent, "{"+name+"}", unknown), append(restore, unknown, id)
	}
	for name, value := range names {
		existing, absent = append(existing, "{"+name+"}", value), append(absent, "{"+name+"}", value)
	}
	w.present, w.absent, w.restore = strings.NewReplacer(existing...), strings.NewReplacer(absent...), strings.NewReplacer(restore...)
	return w
}

// send makes a call, and checks its reply against the document.
func (s routeStep) send(as *stack.Tenant, objects *strings.Replacer, call, body string, headers ...string) stack.Reply {
	s.Helper()
	method, path, _ := strings.Cut(objects.Replace(call), " ")
	var reply stack.Reply
	if s.socket {
		reply = handshake(s.T, as, path)
	} else {
		reply = as.Do(s, method, path, objects.Replace(body), append(headers, "Prefer", "wait=240")...)
	}
	s.document.validate(s.T, s.operation, reply)
	return reply
}

// lastingPart is a reply without what differs from one request to the next.
func lastingPart(reply stack.Reply) string {
	header := reply.Header.Clone()
	header.Del("Date")
	text := strings.ReplaceAll(fmt.Sprintf("%d %v %s", reply.Status, header, reply.Body), header.Get("X-Request-Id"), "")
	return regexp.MustCompile(`"token":"[^"]*"`).ReplaceAllString(text, "")
}

func (s routeStep) witness() (seen string) {
	for _, path := range routeWitnesses {
		seen += lastingPart(s.owner.Do(s, http.MethodGet, s.present.Replace(path), ""))
	}
	return seen
}

func (s routeStep) withoutKey() {
	for what, as := range map[string]*stack.Tenant{
		"no key": s.owner.As(""), "an unknown key": s.owner.As("pdk_" + strings.Repeat("0", 40)), "another process's token": s.token,
	} {
		wantProblemReply(s.T, what, s.send(as, s.present, s.call, s.body), http.StatusUnauthorized, "")
	}
}

func (s routeStep) asOthers() {
	for what, as := range map[string]*stack.Tenant{"another tenant": s.stranger, "another subject": s.sibling} {
		reply := s.send(as, s.present, s.call, s.body)
		switch {
		case s.shared && as == s.sibling && reply.Status == http.StatusOK && strings.HasPrefix(s.call, http.MethodGet):
		case (s.shared || s.reach == ownName) && as == s.sibling:
			wantProblemReply(s.T, what, reply, http.StatusForbidden, "subject")
		case s.reach == byID:
			wantProblemReply(s.T, what, reply, http.StatusNotFound, "not_found")
			if got, want := lastingPart(reply), s.restore.Replace(lastingPart(s.send(as, s.absent, s.call, s.body))); got != want {
				s.Errorf("%s can tell that the object exists:\n%s\n%s", what, got, want)
			}
		case reply.Status >= http.StatusMultipleChoices, s.reach == ownList && bytes.Contains(reply.Body, []byte(s.present.Replace(s.shows))):
			s.Errorf("%s got %d %s", what, reply.Status, reply.Body)
		}
	}
}

func (s routeStep) keyWith(scopes func(tenants.Scope) bool) (*stack.Tenant, string) {
	var spec wire.CreateKey
	for _, scope := range tenants.AllScopes() {
		if scopes(scope) {
			spec.Scopes = append(spec.Scopes, string(scope))
		}
	}
	as, key := s.owner.WithKey(s, spec)
	return as, "key:" + key.ID
}

// newAudit returns an actor's entries that the walk has not read yet.
func (s routeStep) newAudit(actor string) []wire.AuditEntry {
	entries := stack.All(s, s.owner.Audit(s.Context(), client.AuditFilter{After: s.auditSeq}))
	s.auditSeq += int64(len(entries))
	return slices.DeleteFunc(entries, func(e wire.AuditEntry) bool { return e.Actor != actor })
}

func (s routeStep) withoutScope() {
	as, actor := s.keyWith(func(scope tenants.Scope) bool { return scope != s.scope && scope != s.alsoScope })
	reply := s.send(as, s.present, s.call, s.body)
	wantProblemReply(s.T, "a key without the scope", reply, http.StatusForbidden, string(s.scope))
	if entries := s.newAudit(actor); len(entries) != 1 || entries[0].Outcome != "refused" || entries[0].Code != "missing_scope" ||
		entries[0].RequestID != reply.Header.Get("X-Request-Id") {
		s.Errorf("the refusal was audited as %+v", entries)
	}
}

// asOwner calls with a key that has only the case's scope.
func (s routeStep) asOwner() {
	as, actor := s.keyWith(func(scope tenants.Scope) bool { return scope == s.scope })
	var replies []stack.Reply
	if strings.HasPrefix(s.call, http.MethodPost) {
		replies = s.repeatedly(as)
	} else {
		replies = append(replies, s.send(as, s.present, s.call, s.body))
	}
	reply := replies[0]
	if reply.Status >= http.StatusMultipleChoices || reply.Status == http.StatusAccepted || bytes.Contains(reply.Body, []byte(`"state":"failed"`)) ||
		!bytes.Contains(reply.Body, []byte(s.present.Replace(s.shows))) {
		s.Fatalf("the owner got %d %s", reply.Status, reply.Body)
	}
	if s.action == "" {
		if !s.unaudited && !strings.HasPrefix(s.call, http.MethodGet) {
			s.Error("the case of a change must name its audit entry")
		}
		return
	}
	entries := s.newAudit(actor)
	if !slices.ContainsFunc(entries, func(e wire.AuditEntry) bool {
		return e.Action == s.action && e.Outcome == "succeeded" && e.IP == "127.0.0.1" && (e.Subject == s.present.Replace("{subject}")) != s.shared &&
			e.Target != "" &&
			(e.Target == s.present.Replace(s.target) || s.target == "" && bytes.Contains(reply.Body, []byte(e.Target))) &&
			slices.ContainsFunc(replies, func(r stack.Reply) bool { return r.Header.Get("X-Request-Id") == e.RequestID })
	}) {
		s.Errorf("want %s of %s in the audit log, got %+v", s.action, s.target, entries)
	}
}

// repeatedly sends a POST under one Idempotency-Key: three at once, one more, and then a different one.
func (s routeStep) repeatedly(as *stack.Tenant) []stack.Reply {
	once := []string{"Idempotency-Key", rand.Text()}
	replies := make([]stack.Reply, 3)
	var group errgroup.Group
	for i := range replies {
		group.Go(func() (err error) {
			path := strings.TrimPrefix(s.present.Replace(s.call), "POST ")
			replies[i], err = as.Try(s.Context(), http.MethodPost, path, s.present.Replace(s.body), append(once, "Prefer", "wait=240")...)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		s.Fatal(err)
	}
	last := s.send(as, s.present, s.call, s.body, once...)
	for _, reply := range replies {
		if got, want := lastingPart(reply), lastingPart(last); got != want {
			s.Errorf("repeats got different replies:\n%s\n%s", got, want)
		}
	}
	objects := s.present
	if s.otherBody == "" { // then only the path can differ
		objects = s.absent
	}
	wantProblemReply(s.T, "another request", s.send(as, objects, s.call, s.otherBody, once...), http.StatusConflict, "idempotency_key_reused")
	return append(replies, last)
}

// withBadInput spoils each part of the owner's call in turn.
func (s routeStep) withBadInput() {
	refused := func(call, body string, status int, words string) {
		s.Helper()
		wantProblemReply(s.T, call+" "+body, s.send(s.owner, s.present, call, body), status, words)
	}
	invalid := func(call, body string) { // a bad name may also just not exist
		s.Helper()
		reply, status := s.send(s.owner, s.present, call, body), http.StatusBadRequest
		if reply.Status == http.StatusNotFound {
			status = reply.Status
		}
		wantProblemReply(s.T, call+" "+body, reply, status, "")
	}
	route, query, _ := strings.Cut(s.call, "?")
	for _, placeholder := range routePlaceholder.FindAllString(route, -1) {
		for _, bad := range []string{"a%00b", "%ff", strings.Repeat("a", 5000)} {
			invalid(strings.Replace(s.call, placeholder, bad, 1), s.body)
		}
	}
	refused(route+"?surprise=1&"+query, s.body, http.StatusBadRequest, "surprise")
	for _, parameter := range s.operation.Parameters {
		if parameter.In == "query" {
			refused(route+"?"+parameter.Name+"=a%00b&"+query, s.body, http.StatusBadRequest, "NUL")
			refused(route+"?"+parameter.Name+"=100%&"+query, s.body, http.StatusBadRequest, "malformed")
		}
	}
	fields := s.document.bodyFields(s.operation)
	if fields == nil {
		if len(s.operation.RequestBody.Content) == 0 && !strings.HasPrefix(s.call, http.MethodGet) {
			refused(s.call, `{"surprise":1}`, http.StatusBadRequest, "no body")
		}
		return
	}
	for _, malformed := range []string{`{"a":`, `[]`, `7`, s.body + s.body, "{\x00}", "\"\xff\"", strings.Repeat("[", 100_000)} {
		refused(s.call, malformed, http.StatusBadRequest, "")
	}
	refused(s.call, s.bodyWith("surprise", `"`+strings.Repeat("a", 1<<20)+`"`), http.StatusRequestEntityTooLarge, "larger than")
	refused(s.call, s.bodyWith("surprise", "1"), http.StatusBadRequest, "surprise")
	for name, field := range fields {
		refused(s.call, s.bodyWith(name, "[[]]"), http.StatusBadRequest, name)
		refused(s.call, s.bodyWith(strings.ToUpper(name), "null"), http.StatusBadRequest, strings.ToUpper(name))
		for _, value := range valuesWithNUL(name, field) {
			invalid(s.call, s.bodyWith(name, value))
		}
	}
}

// bodyWith is the case's body with one field set.
func (s routeStep) bodyWith(name, value string) string {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal([]byte(s.body), &fields); err != nil {
		s.Fatal(err)
	}
	fields[name] = json.RawMessage(value)
	return string(stack.Must(json.Marshal(fields))(s))
}

func valuesWithNUL(name string, field apiSchema) []string {
	const text = `"a\u0000b"`
	switch kind := string(field.Type); {
	case name == "stdin": // which is bytes
		return nil
	case strings.Contains(kind, "array"):
		return []string{"[" + text + "]"}
	case strings.Contains(kind, "object"):
		return []string{`{"a":` + text + `}`, `{` + text + `:"a"}`}
	default:
		return []string{text}
	}
}
