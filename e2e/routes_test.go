package e2e

import (
	"errors"
	"testing"

	"paddock/api/client"
	"paddock/api/wire"
	"paddock/e2e/stack"
	"paddock/tenants"
	"paddock/vm/guestpb"
)

// routeCase is one call of the route walk. {name} in its texts stands for one of the owner's objects.
type routeCase struct {
	call  string // "METHOD /path?query"
	body  string
	scope tenants.Scope
	// alsoScope is another scope that would do.
	alsoScope tenants.Scope
	reach     routeReach
	// shared marks what belongs to the whole tenant, which a key bound to a subject may read but not change.
	shared bool
	// shows is text in the owner's reply. A list shows it to nobody else.
	shows string
	// action and target are what the owner's call is audited as. Without a target,
	// it is the ID of what the call made.
	action, target string
	// unaudited marks a call that changes only what is inside a process.
	unaudited bool
	// otherBody is, for a POST that takes a body, a different valid one.
	otherBody string
	// socket marks a WebSocket, of which the walk makes only the handshake.
	socket bool
}

// routeReach is what a call does under another tenant's key, or a key bound to another subject.
type routeReach int

const (
	// byID names an object of the owner's, and so gets the reply for one that does not exist.
	byID routeReach = iota
	// ownList succeeds, and shows only the caller's objects.
	ownList
	// ownName succeeds on another tenant's own object of that name. A key bound to another subject is refused.
	ownName
)

// routeWitnesses are the owner's reads whose replies nobody else's call may change.
var routeWitnesses = []string{
	"/v1/sandboxes", "/v1/checkpoints", "/v1/api-keys/{key}", "/v1/sandboxes/{sandbox}/processes/{process}", "/v1/sandboxes/{sandbox}/files/list?path=walk",
	"/v1/secrets", "/v1/egress-profiles", "/v1/egress-settings",
}

// makeRouteObjects makes what the cases name. An object's ID is swapped for one
// that does not exist; its other names stay as they are.
func makeRouteObjects(t *testing.T, owner *stack.Tenant) (ids, names map[string]string) {
	const subject = "ada"
	ctx := t.Context()
	maker, makerKey := owner.WithKey(t, wire.CreateKey{})
	created := stack.Must(maker.Create(ctx, wire.CreateSandbox{Subject: subject, Timing: wire.Timing{TimeoutSeconds: new(int64(3600))}}))(t)
	sandbox := *created.SandboxID
	maker.Sh(t, sandbox, "mkdir walk; echo private >walk/file; curl -s http://"+guestpb.HostAddr+":8123/")
	stack.Eventually(t, "the refusal is in the egress log", func() error {
		if len(stack.All(t, owner.EgressLog(ctx, client.EgressFilter{}))) == 0 {
			return errors.New("the log is empty")
		}
		return nil
	})
	const secret, profile = "PRIVATE_TOKEN", "private-rules"
	rules := []wire.EgressRule{{Host: "private.test"}}
	stack.Must(maker.PutSecret(ctx, secret, client.SecretScope{Subject: subject}, wire.PutSecret{Value: "the first value"}))(t)
	stack.Must(maker.PutEgressProfile(ctx, profile, wire.EgressRules{Allow: rules}))(t)
	stack.Must(maker.UpdateEgressSettings(ctx, wire.UpdateEgressSettings{Deny: &[]wire.EgressRule{{Host: "denied.test"}}}))(t)
	ids, names = map[string]string{
		"sandbox": sandbox, "operation": created.ID, "profile": profile,
		"process":    stack.Must(maker.Start(ctx, sandbox, wire.StartProcess{Command: "echo ready; cat", PTY: &wire.PTY{}}))(t).ID,
		"checkpoint": stack.Must(maker.Checkpoint(ctx, sandbox, wire.CreateCheckpoint{}))(t).Result.CheckpointID,
		"key":        stack.Must(maker.CreateKey(ctx, wire.CreateKey{Subject: subject}))(t).ID,
	}, map[string]string{"subject": subject, "secret": secret, "maker": makerKey.ID}
	for _, set := range routeSets {
		if set.objects != nil {
			set.objects(t, maker, ids, names)
		}
	}
	return ids, names
}

// routeSet is the part of the walk for one feature, whose file adds it to routeSets.
type routeSet struct {
	objects func(t *testing.T, maker *stack.Tenant, ids, names map[string]string)
	cases   []routeCase
}

var routeSets []routeSet

func routeCases() (all []routeCase) {
	for _, set := range routeSets {
		all = append(all, set.cases...)
	}
	return append(all, coreRouteCases()...)
}

// With routeSets, these cover every operation of the OpenAPI document. They run in
// this order, so those that remove an object come last.
func coreRouteCases() []routeCase {
	const (
		read, write, exec = tenants.SandboxesRead, tenants.SandboxesWrite, tenants.SandboxesExec
		secrets, egress   = tenants.SecretsWrite, tenants.EgressWrite

		sb      = " /v1/sandboxes/{sandbox}"
		process = sb + "/processes/{process}"
		profile = " /v1/egress-profiles/{profile}"
		secret  = " /v1/secrets/{secret}"
	)
	return []routeCase{
		{call: "GET /v1/sandboxes", scope: read, reach: ownList, shows: "{sandbox}"},
		{call: "GET" + sb, scope: read, shows: "running"},
		{call: "GET" + sb + "/events", scope: read, shows: "creating"},
		{call: "PATCH" + sb, body: `{"labels":{"a":"b"}}`, scope: write, shows: `"a":"b"`, action: "sandbox.update", target: "{sandbox}"},
		{call: "GET /v1/operations/{operation}", scope: read, alsoScope: write, shows: "{sandbox}"},

		{
			call: "POST" + sb + "/exec", body: `{"command":"echo ran $$"}`, otherBody: `{"command":"true"}`, scope: exec,
			shows: "ran ", action: "sandbox.exec", target: "{sandbox}",
		},
		{
			call: "POST" + sb + "/processes", body: `{"argv":["true"]}`, otherBody: `{"argv":["false"]}`, scope: exec,
			action: "process.start", target: "{sandbox}",
		},
		{
			call: "POST" + sb + "/processes", body: `{"command":"true","pty":true}`, otherBody: `{"command":"true"}`, scope: exec,
			action: "terminal.start", target: "{sandbox}",
		},
		{call: "GET" + sb + "/processes", scope: exec, shows: "{process}"},
		{call: "GET" + process, scope: exec, shows: `"exit":null`},
		{call: "GET" + process + "/events", scope: exec, shows: "event: stdout"},
		{call: "POST" + process + "/input", body: `{"data":"aGkK"}`, otherBody: `{"close":true}`, scope: exec, unaudited: true},
		{call: "POST" + process + "/resize", body: `{"cols":100}`, otherBody: `{"cols":90}`, scope: exec, unaudited: true},
		{
			call: "POST" + process + "/signal", body: `{"signal":"CONT"}`, otherBody: `{"signal":"KILL"}`, scope: exec,
			action: "process.signal", target: "{sandbox}",
		},

		{call: "GET" + sb + "/files?path=walk/file", scope: exec, shows: "private", action: "file.download", target: "{sandbox}"},
		{call: "PUT" + sb + "/files?path=walk/new", body: "bytes", scope: exec, shows: `"size":5`, action: "file.write", target: "{sandbox}"},
		{call: "GET" + sb + "/files/stat?path=walk/file", scope: exec, shows: "/home/user/walk/file"},
		{call: "GET" + sb + "/files/list?path=walk", scope: exec, shows: "/home/user/walk/new"},
		{call: "GET" + sb + "/files/watch?path=walk", scope: exec, shows: "event: started"},
		{
			call: "POST" + sb + "/files/mkdir", body: `{"path":"walk/folder"}`, otherBody: `{"path":"walk/other"}`, scope: exec,
			shows: "directory", action: "file.mkdir", target: "{sandbox}",
		},
		{
			call: "POST" + sb + "/files/move", body: `{"from":"walk/new","to":"walk/moved"}`, otherBody: `{"from":"walk/file","to":"gone"}`, scope: exec,
			shows: "walk/moved", action: "file.move", target: "{sandbox}",
		},
		{call: "DELETE" + sb + "/files?path=walk/moved", scope: exec, action: "file.remove", target: "{sandbox}"},

		{
			call: "POST /v1/sandboxes", body: `{"subject":"{subject}"}`, otherBody: `{}`, scope: write, reach: ownName,
			action: "sandbox.create",
		},
		{call: "POST /v1/sandboxes", body: `{"checkpoint_id":"{checkpoint}"}`, otherBody: `{}`, scope: write, action: "sandbox.create"},
		{call: "POST" + sb + "/pause", scope: write, action: "sandbox.pause", target: "{sandbox}"},
		{call: "POST" + sb + "/suspend", scope: write, shows: "uploaded_bytes", action: "sandbox.suspend", target: "{sandbox}"},
		{call: "POST" + sb + "/wake", body: `{}`, otherBody: `{"from_disk":true}`, scope: write, action: "sandbox.wake", target: "{sandbox}"},
		{
			call: "POST" + sb + "/fork", body: `{"count":1}`, otherBody: `{"count":2}`, scope: write,
			shows: "sandbox_ids", action: "sandbox.fork", target: "{sandbox}",
		},
		{
			call: "POST" + sb + "/checkpoints", body: `{"name":"a"}`, otherBody: `{"name":"b"}`, scope: write,
			shows: "checkpoint_id", action: "sandbox.checkpoint", target: "{sandbox}",
		},
		{
			call: "POST" + sb + "/rollback", body: `{"checkpoint_id":"{checkpoint}"}`, otherBody: `{"checkpoint_id":"other"}`, scope: write,
			action: "sandbox.rollback", target: "{sandbox}",
		},
		{call: "GET" + sb + "/checkpoints", scope: read, shows: "{checkpoint}"},
		{call: "GET /v1/checkpoints", scope: read, reach: ownList, shows: "{checkpoint}"},
		{call: "GET /v1/checkpoints/{checkpoint}", scope: read, shows: "{sandbox}"},

		{
			call: "POST /v1/api-keys", body: `{"subject":"{subject}"}`, otherBody: `{}`, scope: tenants.KeysWrite, reach: ownName,
			shows: "pdk_", action: "key.create",
		},
		{call: "GET /v1/api-keys?limit=1000", scope: tenants.KeysWrite, reach: ownList, shows: "{key}"},
		{call: "GET /v1/api-keys/{key}", scope: tenants.KeysWrite, shows: "{subject}"},
		{call: "GET /v1/audit?limit=1000", scope: tenants.AuditRead, reach: ownList, shows: "{maker}"},
		{call: "GET /v1/audit/export?format=csv", scope: tenants.AuditRead, reach: ownList, shows: "{maker}"},

		{call: "GET /v1/secrets", scope: secrets, reach: ownList, shows: "{secret}"},
		{call: "GET /v1/secrets?sandbox_id={sandbox}", scope: secrets},
		{
			call: "PUT" + secret + "?subject={subject}", body: `{"value":"the second value"}`, scope: secrets, reach: ownName,
			shows: `"version":2`, action: "secret.put", target: "{secret}",
		},
		{call: "PUT" + secret + "?sandbox_id={sandbox}", body: `{"value":"the third value"}`, scope: secrets, action: "secret.put", target: "sandbox/{sandbox}/{secret}"},
		{call: "DELETE" + secret + "?sandbox_id={sandbox}", scope: secrets, action: "secret.delete", target: "sandbox/{sandbox}/{secret}"},
		{call: "DELETE" + secret + "?subject={subject}", scope: secrets, reach: ownName, action: "secret.delete", target: "{secret}"},

		{call: "GET /v1/egress-log", scope: read, reach: ownList, shows: "{sandbox}"},
		{call: "GET" + sb + "/egress-suggestion", scope: read, shows: "rules"},
		{call: "GET /v1/egress-profiles", scope: read, alsoScope: egress, reach: ownList, shared: true, shows: "private.test"},
		{call: "GET" + profile, scope: read, alsoScope: egress, shared: true, shows: "private.test"},
		{call: "GET" + profile + "/check?url=https://private.test/", scope: read, alsoScope: egress, shared: true, shows: `"decision":"allow"`},
		{call: "GET /v1/egress-settings", scope: read, alsoScope: egress, reach: ownList, shared: true, shows: "denied.test"},
		{call: "PATCH /v1/egress-settings", body: `{"default_profile":"none","deny":[]}`, scope: egress, reach: ownName, shared: true, action: "egress_settings.set"},
		{
			call: "PUT" + profile, body: `{"allow":[{"host":"other.test"}]}`, scope: egress, reach: ownName, shared: true,
			shows: "other.test", action: "egress_profile.put", target: "{profile}",
		},
		{call: "DELETE" + profile, scope: egress, reach: ownName, shared: true, action: "egress_profile.delete", target: "{profile}"},

		{call: "DELETE" + process, scope: exec, action: "process.kill", target: "{sandbox}"},
		{call: "DELETE /v1/api-keys/{key}", scope: tenants.KeysWrite, action: "key.revoke", target: "{key}"},
		{call: "DELETE /v1/checkpoints/{checkpoint}", scope: write, action: "checkpoint.delete", target: "{checkpoint}"},
		{call: "DELETE" + sb, scope: write, action: "sandbox.delete", target: "{sandbox}"},
		{call: "DELETE /v1/subjects/{subject}", scope: write, reach: ownName, shows: "erased_by", action: "subject.erase", target: "{subject}"},
	}
}
