package server_test

import (
	"fmt"
	"testing"

	"paddock/vm/guestpb"
)

func (f fixture) prepare(req *guestpb.PrepareRequest) error {
	_, err := f.Prepare(f.Ctx, req)
	return err
}

func TestDefaultUserAndFolder(t *testing.T) {
	f := start(t)
	f.Shell("mkdir app")
	f.Must(f.prepare(&guestpb.PrepareRequest{Defaults: &guestpb.Defaults{User: "root", Cwd: f.home + "/app"}}))
	f.Must(f.prepare(&guestpb.PrepareRequest{Hostname: "woken"}))
	f.Equal(f.Shell("echo $(id -u) $PWD"), "0 "+f.home+"/app")
	made := f.Put("a", "x")
	f.Equal(made.GetOwner()+" "+made.GetPath(), "root "+f.home+"/app/a")
	f.Equal(f.Put("~/b", "x").GetPath(), f.home+"/b")
	named := f.Open(&guestpb.StartRequest{Command: "echo -n $(id -u) $PWD", User: "user", Cwd: "/"}).Ends(0, exited)
	f.Equal(named.Stdout.String(), fmt.Sprint(userID, " /"))

	f.Refused(f.prepare(&guestpb.PrepareRequest{Defaults: &guestpb.Defaults{Cwd: "relative"}}), invalid)
	f.Must(f.prepare(&guestpb.PrepareRequest{Defaults: &guestpb.Defaults{}}))
	f.Equal(f.Shell("echo $(id -u) $PWD"), fmt.Sprint(userID, " ", f.home))
}

func TestAGivenPathSurvivesTheLoginProfile(t *testing.T) {
	f := start(t)
	f.Put(".profile", "PATH=/from/profile:/bin\n")
	path := func(env map[string]string) string {
		return f.Open(&guestpb.StartRequest{Argv: []string{"/bin/bash", "-l", "-c", `echo -n "$PATH"`}, AnyShell: true, Env: env}).Ends(0, exited).Stdout.String()
	}
	f.Equal(path(nil), "/from/profile:/bin")
	f.Must(f.prepare(&guestpb.PrepareRequest{Env: &guestpb.Environment{Vars: map[string]string{"PATH": "/opt/venv/bin:/usr/bin:/bin"}}}))
	f.Equal(path(nil), "/opt/venv/bin:/from/profile:/bin")
	f.Equal(path(map[string]string{"PATH": "/it's $(odd):/usr/bin:/bin"}), "/it's $(odd):/from/profile:/bin")
}

func TestARunningProgramLearnsItsSandboxBeforePrepareReturns(t *testing.T) {
	f := start(t)
	defer f.Open(&guestpb.StartRequest{Command: "exec sleep 600"}).Kill()
	f.Must(f.prepare(&guestpb.PrepareRequest{Hostname: "parent", Env: &guestpb.Environment{Vars: map[string]string{"A": "1\n2"}}}))
	f.Equal(string(*f.host.SandboxFile.Load()), `{"version":1,"hostname":"parent","env":{"A":"1\n2"}}`)
	f.Must(f.prepare(&guestpb.PrepareRequest{Hostname: "child"}))
	f.Equal(string(*f.host.SandboxFile.Load()), `{"version":1,"hostname":"child","env":{"A":"1\n2"}}`)
}

func TestMetrics(t *testing.T) {
	f := start(t)
	samples := func(since int64) []*guestpb.Sample {
		reply, err := f.Metrics(f.Ctx, &guestpb.MetricsRequest{SinceUnixNanos: since})
		f.Must(err)
		return reply.GetSamples()
	}
	f.Eventually("a sample is kept", func() bool { return len(samples(0)) > 1 })
	first := samples(0)[0]
	f.Equal(fmt.Sprint(first.GetMemoryTotalBytes()>>10), f.Shell("awk '/^MemTotal/ {print $2}' /proc/meminfo"))
	f.Equal(fmt.Sprint(first.GetDiskTotalBytes()), f.Shell("echo $(($(stat -f -c '%b*%S' /)))"))
	if used := first.GetMemoryUsedBytes(); used == 0 || used >= first.GetMemoryTotalBytes() || first.GetCpuUsedPercent() <= 0 || first.GetCpuCount() == 0 {
		t.Errorf("the first sample is %v", first)
	}
	if later := samples(first.GetUnixNanos() + 1); later[0].GetUnixNanos() <= first.GetUnixNanos() {
		t.Error("a sample from before the given time came back")
	}
	f.Must(f.prepare(&guestpb.PrepareRequest{Hostname: "another"}))
	if samples(0)[0].GetUnixNanos() == first.GetUnixNanos() {
		t.Error("a new sandbox has its template's samples")
	}
}
